// Tensorlathe's worker, with its use of WebGPU counted.
import { taken } from "./counter.js";
import "/site/worker.js";

const channel = new BroadcastChannel(self.name);
channel.onmessage = () => channel.postMessage(taken());
