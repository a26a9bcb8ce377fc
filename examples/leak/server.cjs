// sepal soak --url 'http://127.0.0.1:3000/items/{id}' -- node examples/leak/server.cjs
const express = require('express');

const lastSeen = new Map();

express()
  .get('/items/:id', (request, response) => {
    lastSeen.set(request.params.id, { at: Date.now() }); // About 100 bytes, and nothing removes them.
    response.json({ id: request.params.id });
  })
  .listen(process.env.PORT ?? 3000, '127.0.0.1');
