// `npm run test:gpu` loads this first.
process.env.SEPAL_TEST_DEVICE = 'gpu';
