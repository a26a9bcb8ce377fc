// Allocates much, on the heap and off it, and keeps it only for the session.

export default async function* (session) {
  const scratch = { rows: Array.from({ length: 200 }, (_, row) => ({ row })), bytes: Buffer.alloc(16_384, 1) };
  for await (const step of session) {
    scratch.rows = scratch.rows.map(({ row }) => ({ row: row + step.payload.length }));
    yield step.payload;
  }
}
