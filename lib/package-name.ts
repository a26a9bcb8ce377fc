/** The name of this package, and of its command. `npm run pack:pool` writes this file anew for the small one. */
export const PACKAGE = 'sepal' as 'sepal' | 'sepal-pool';
