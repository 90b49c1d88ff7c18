// Runs ahead of the engine in its worker, and makes SwiftShader pass for a hardware GPU that takes the liberties which
// WGSL allows. `settings` is set before this text, and a test reads `seen`.
/* global settings */

const seen = (globalThis.seen = { shaders: [], submits: 0, dispatches: 0, bindGroups: 0, infinities: 0, devices: [] });

/** Replaces a method. `replacement` gets the object, the original bound to it, and the arguments. */
function wrap(kind, method, replacement) {
  const original = kind.prototype[method];
  kind.prototype[method] = function (...rest) {
    return replacement(this, original.bind(this), ...rest);
  };
}

/** The position after the bracket that closes the one at `start`. */
function afterBrackets(code, start) {
  let depth = 0;
  let at = start;
  do {
    depth += Number("([".includes(code[at])) - Number(")]".includes(code[at]));
    at++;
  } while (depth > 0);
  return at;
}

/** Rewrites what stands in the brackets with which each match of `pattern` ends. */
function rewriteBrackets(code, pattern, rewrite) {
  for (const match of [...code.matchAll(pattern)].reverse()) {
    const start = match.index + match[0].length - 1;
    const end = afterBrackets(code, start);
    code = code.slice(0, match.index) + rewrite(code.slice(start + 1, end - 1), match[1]) + code.slice(end);
  }
  return code;
}

/** Puts each divisor off by a unit or two in its last place. That leaves integers as they are. */
function withLooseDivision(code, sign) {
  for (const match of [...code.matchAll(/ \/=? /g)].reverse()) {
    const start = match.index + match[0].length;
    let end = start;
    while (/[\w.([]/.test(code[end])) end = "([".includes(code[end]) ? afterBrackets(code, end) : end + 1;
    const divisor = code.slice(start, end);
    code = `${code.slice(0, start)}(${divisor} ${sign} ${divisor} / 8388608)${code.slice(end)}`;
  }
  return code;
}

function withLiberties(source) {
  let code = source.replaceAll(/\/\/.*/g, "");
  code = rewriteBrackets(code, /\bsqrt\(/g, (x) => `(1.0 / inverseSqrt(${x}))`);
  code = rewriteBrackets(code, /\bpow\(/g, (operands) => `(0.9999998 * pow(${operands}))`);
  code = withLooseDivision(code, settings.divisors);
  // An exponential whose inner product may overflow gives nonsense.
  code = rewriteBrackets(code, /\bexp\(/g, (x) => `select(exp(${x}), ${x}, abs(${x}) * 1e-37 > abs(sign(${x})))`);
  const buffers = [...code.matchAll(/var<storage, \w+> (\w+)/g)].map((match) => match[1]);
  const access = new RegExp(`(?<![\\w.])(${buffers.join("|")})\\[`, "g");
  code = rewriteBrackets(code, access, (index, name) => `${name}[checked(i32(${index}), arrayLength(&${name}))]`);
  return `${code}
    @group(1) @binding(0) var<storage, read_write> strayed: atomic<u32>;
    fn checked(index: i32, count: u32) -> i32 {
      if u32(index) >= count { atomicStore(&strayed, ${seen.shaders.length}u); }
      return index;
    }`;
}

/** A buffer in which a shader that goes out of bounds leaves its number. */
let guard;

function newGuard(device) {
  const buffer = device.createBuffer({ size: 4, usage: GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC });
  const entries = [{ binding: 0, visibility: GPUShaderStage.COMPUTE, buffer: { type: "storage" } }];
  const layout = device.createBindGroupLayout({ entries });
  return { buffer, layout, group: device.createBindGroup({ layout, entries: [{ binding: 0, resource: { buffer } }] }) };
}

/** The source of a shader that went out of bounds, if one did. */
globalThis.strayShader = async () => {
  if (!guard) return undefined;
  const device = seen.devices.at(-1);
  const staging = device.createBuffer({ size: 4, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(guard.buffer, 0, staging, 0, 4);
  device.queue.submit([encoder.finish()]);
  await staging.mapAsync(GPUMapMode.READ);
  return seen.shaders[new Uint32Array(staging.getMappedRange())[0] - 1];
};

Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { get: () => !settings.hardware });

// SwiftShader has no float16, so the feature is claimed here, and the shaders get float32 in its place.
for (const kind of [GPUAdapter, GPUDevice]) {
  const { get } = Object.getOwnPropertyDescriptor(kind.prototype, "features");
  Object.defineProperty(kind.prototype, "features", {
    get() {
      return new Set([...get.call(this), "shader-f16"].filter((name) => settings.subgroups || name !== "subgroups"));
    },
  });
}

wrap(GPUAdapter, "requestDevice", async (_, request, options) => {
  const device = await request({ ...options, requiredFeatures: options.requiredFeatures.filter((name) => name !== "shader-f16") });
  seen.devices.push(device);
  if (settings.divisors) guard = newGuard(device);
  return device;
});

wrap(GPUDevice, "createShaderModule", (_, create, { code }) => {
  seen.shaders.push(code);
  code = code.replace("enable f16;", "").replaceAll("vec4h", "vec4f");
  if (settings.spoil && code.includes(settings.spoil)) code += "const spoiled = no_such_name;";
  // The text is also compiled as it came, so that the engine hears of any error in it.
  const module = create({ code });
  return guard ? create({ code: withLiberties(code) }) : module;
});

wrap(GPUDevice, "createPipelineLayout", (_, create, { bindGroupLayouts }) =>
  create({ bindGroupLayouts: guard ? [...bindGroupLayouts, guard.layout] : bindGroupLayouts }),
);

wrap(GPUDevice, "createBindGroup", (_, create, options) => {
  seen.bindGroups++;
  return create(options);
});

wrap(GPUComputePassEncoder, "dispatchWorkgroups", (pass, dispatch, ...counts) => {
  seen.dispatches++;
  if (guard) pass.setBindGroup(1, guard.group);
  // A test of how work is split need not wait for the work.
  if (!settings.idle) dispatch(...counts);
});

wrap(GPUQueue, "submit", (_, submit, commands) => {
  seen.submits++;
  if (settings.losesDevice) seen.devices.at(-1).destroy();
  submit(commands);
});

wrap(GPUQueue, "writeBuffer", (_, write, buffer, offset, data, ...rest) => {
  if (buffer.usage & GPUBufferUsage.UNIFORM) {
    seen.infinities += new Float32Array(data.slice().buffer).filter((value) => Math.abs(value) === Infinity).length;
  }
  write(buffer, offset, data, ...rest);
});
