/** Runs a model on one thread and on several, in a page or in Node. `open` is the package's, and `shape` is the input's. */
export async function compareThreads(open, source, shape, threads) {
  const model = await open(source, { threads });
  const data = Float32Array.from({ length: shape.reduce((count, size) => count * size) }, (_, at) => (at % 17) / 8 - 1);
  const run = async (options) => (await model.run({ x: { data, shape } }, { backend: "cpu", ...options })).y.data;
  const alone = await run({ threads: 1 });
  const tasksInProfile = async () => (await model.profile({ backend: "cpu" })).tasks_by_thread;
  let tasks = await tasksInProfile();
  // A helper takes a while to start, and on a busy machine longer than a profile runs.
  for (let turn = 0; turn < 10 && tasks.length > 1 && tasks.includes(0); turn++) tasks = await tasksInProfile();
  let differences = 0;
  for (let turn = 0; turn < 20; turn++) differences += (await run()).filter((value, at) => value !== alone[at]).length;
  model.close();
  return { tasks, differences, output: [...alone] };
}
