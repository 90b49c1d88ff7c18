// Opens links with the API for Node, and prints for each the model's outputs or the error. Arguments: SITE MOCK LINK…
import { pathToFileURL } from "node:url";

const [site, mock, ...links] = process.argv.slice(2);
const { open } = await import(pathToFileURL(`${site}/node.js`));

// No request leaves this machine: the mock gets them all, with the host at the start of the path.
const realFetch = fetch;
globalThis.fetch = (url, options) =>
  realFetch(String(url).startsWith(mock) ? url : String(url).replace(/^https?:\//, mock), options);

for (const link of links) {
  try {
    const model = await open(link);
    console.log((await model.inspect()).outputs.map(({ name }) => name).join());
    model.close();
  } catch (error) {
    console.log(error.message);
  }
}
