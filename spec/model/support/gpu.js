// `npm run test:gpu` loads this first. To run it on Mesa's software driver, set VK_ICD_FILENAMES to its
// lvp_icd.x86_64.json, GGML_VK_VISIBLE_DEVICES=0 and GGML_VK_DISABLE_COOPMAT=1. Without the last, that driver gets
// the test product wrong, and is refused.
process.env.SEPAL_TEST_DEVICE = 'gpu';
