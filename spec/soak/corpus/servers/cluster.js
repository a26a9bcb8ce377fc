// Only the second of two cluster workers runs the module. The first keeps nothing.
import cluster from 'node:cluster';

if (cluster.isPrimary) {
  cluster.fork({ CORPUS_MODULE: import.meta.resolve('../clean/echo.js') });
  cluster.fork();
} else await import('./fastify.js');
