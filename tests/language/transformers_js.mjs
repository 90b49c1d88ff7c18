// Loads folders in transformers.js, and prints what each computes as JSON.
// It runs in the folder that has the package: `node transformers_js.mjs < jobs.json`.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import process from "node:process";

const { AutoModelForCausalLM, Tensor, env, pipeline } = createRequire(`${process.cwd()}/`)("@huggingface/transformers");

env.allowRemoteModels = false;
const options = { local_files_only: true, session_options: { intraOpNumThreads: 1 } };

const integers = (rows) => new Tensor("int64", rows.flat().map(BigInt), [rows.length, rows[0].length]);

/** The logits that `generate` sees at each step, when it is made to choose the `steps`. */
async function logits({ folder, prompts, mask, steps }) {
  const model = await AutoModelForCausalLM.from_pretrained(folder, options);
  const seen = [];
  const force = (_tokens, scores) => {
    const chosen = steps[seen.length];
    seen.push(scores.tolist());
    scores.data.forEach((_, index) => (scores.data[index] = index % scores.dims[1] === chosen ? 0 : -Infinity));
    return scores;
  };
  const inputs = { input_ids: integers(prompts), attention_mask: integers(mask) };
  await model.generate({ ...inputs, max_new_tokens: steps.length + 1, logits_processor: [force] });
  return seen;
}

async function task({ folder, name, input, settings }) {
  const result = await (await pipeline(name, folder, options))(input, settings);
  return result.tolist?.() ?? result;
}

const results = [];
for (const job of JSON.parse(readFileSync(0, "utf8"))) {
  results.push(await (job.name ? task(job) : logits(job)));
}
console.log(JSON.stringify(results));
