/** Runs a model on one thread and on several, in a page or in Node. `open` is the package's, and `shape` is the input's. */
export async function compareThreads(open, source, shape, threads) {
  const model = await open(source, { threads });
  const data = Float32Array.from({ length: shape.reduce((count, size) => count * size) }, (_, at) => (at % 17) / 8 - 1);
  const run = async (options) => (await model.run({ x: { data, shape } }, { backend: "cpu", ...options })).y.data;
  const alone = await run({ threads: 1 });
  // A helper takes a while to start, and the profile runs for long enough.
  const { tasks_by_thread: tasks } = await model.profile({ backend: "cpu" });
  let differences = 0;
  for (let turn = 0; turn < 20; turn++) differences += (await run()).filter((value, at) => value !== alone[at]).length;
  model.close();
  return { tasks, differences, output: [...alone] };
}
