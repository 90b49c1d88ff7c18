// The threads that share the CPU kernels' tasks: the engine's own, which is number 0, and its helpers.
//
// The engine posts a job on a board in shared memory, and starts on it at once. Any helper that is there claims tasks
// too, so nothing waits for one to start or to wake. A helper without work spins for a while, then dozes until it is
// notified, and in the end goes back to its event loop, from which a letter calls it. `web/src/engine/threads.rs` is the
// other side of this.
import { keepCompiled, linkNow, linkedParts, listedParts, startLinking } from "./linker.js";
import { instantiate } from "./wasm/engine.js";

/** The board's words. */
const JOB = 0;
const TASKS = 1;
const WANTED_THREADS = 2;
const OFFER = 3;
const UNFINISHED = 4;
/** Words that change often lie this far from those that another thread keeps reading. */
const WORDS_APART = 32;
const HEAP_LOCK = WORDS_APART;
/** After those, each thread has these. */
const STATE = 0;
const LETTERS_SENT = 1;
const TASKS_DONE = WORDS_APART;
const MOST_THREADS = 64;

/** A helper's states. */
const AWAKE = 0;
const DOZING = 1;
const IDLE = 2;

/**
 * A task may call any function that the engine has linked, and each thread has a table of functions of its own. So the
 * offer's high bits are the number of those parts, and a thread that has fewer claims nothing. The others count the tasks.
 */
const TASK_BITS = 23;

/**
 * A thread that spins on the core of the one that it waits for only holds that up. So a helper that wakes spins briefly,
 * and for twice as long after each job that has come while it spun.
 */
const SHORT_SPIN_MS = 0.1;
const LONGEST_SPIN_MS = 2;
const DOZE_MS = 200;
/** Reading the clock takes as long as many turns of spinning. */
const TURNS_PER_LOOK = 64;

/** @type {Int32Array} */
let board;
/**
 * The engine's memory, as far as it had grown when this was made.
 * @type {Uint32Array}
 */
let memoryWords = new Uint32Array();
/**
 * The exports of this thread's instance.
 * @type {any}
 */
let exported;
let threadCount = 1;
/** How many of the engine's parts this thread has. */
let knownParts = 0;
/**
 * By the number of its thread, the port of each helper that may be needed.
 * @type {{ port: MessagePort, isStarted: boolean, partsSent: number }[]}
 */
const helpers = [];
/** @type {WebAssembly.Module} */
let mainModule;
/** @type {(message: object, transfer: any[]) => void} */
let postToPage;

/**
 * @param {number} thread
 * @param {number} word
 */
const wordOf = (thread, word) => 2 * (thread + 1) * WORDS_APART + word;

/**
 * Gives whether `holds` came true before it was time to sleep.
 * @param {() => boolean} holds
 */
function spinUntil(holds, patienceMs = SHORT_SPIN_MS) {
  let deadline;
  for (let turn = 1; !holds(); turn++) {
    /** @type {any} */ (Atomics).pause?.();
    if (turn % TURNS_PER_LOOK) continue;
    deadline ??= performance.now() + patienceMs;
    if (performance.now() > deadline) return false;
  }
  return true;
}

/**
 * @param {number} thread
 * @param {number} task
 */
function runTask(thread, task) {
  exported.run_task(board[JOB], task);
  board[wordOf(thread, TASKS_DONE)]++;
  if (Atomics.sub(board, UNFINISHED, 1) === 1 && thread > 0) Atomics.notify(board, UNFINISHED);
}

/**
 * How many of an offer's tasks this thread may claim.
 * @param {number} offer
 */
const unclaimedIn = (offer) => (offer >> TASK_BITS === knownParts ? offer - (knownParts << TASK_BITS) : 0);

/**
 * Claims tasks and does them, until there are none left.
 * @param {number} thread
 */
function work(thread) {
  for (let offer; unclaimedIn((offer = Atomics.load(board, OFFER))); ) {
    const isClaimed = Atomics.compareExchange(board, OFFER, offer, offer - 1) === offer;
    if (isClaimed) runTask(thread, board[TASKS] - unclaimedIn(offer));
  }
}

/**
 * Gives what the word held before.
 * @param {number} address
 * @param {number} addend
 */
export function addToWord(address, addend) {
  const index = address >>> 2;
  if (index >= memoryWords.length) {
    // Growing by nothing gives this thread a buffer with all that others have added.
    exported.memory.grow(0);
    memoryWords = new Uint32Array(exported.memory.buffer);
  }
  return Atomics.add(memoryWords, index, addend);
}

const takesHeap = () => Atomics.compareExchange(board, HEAP_LOCK, 0, 1) === 0;

export function lockHeap() {
  while (!spinUntil(takesHeap)) Atomics.wait(board, HEAP_LOCK, 1, SHORT_SPIN_MS);
}

export function unlockHeap() {
  Atomics.store(board, HEAP_LOCK, 0);
}

/**
 * Makes this thread the engine's. It needs a shared memory to have any others.
 * @param {WebAssembly.Module} module
 * @param {object} engineExports
 * @param {typeof postToPage} post
 */
export function startPool(module, engineExports, post) {
  mainModule = module;
  exported = engineExports;
  postToPage = post;
  board = new Int32Array(new SharedArrayBuffer(4 * wordOf(MOST_THREADS, 0)));
}

/**
 * The memory reaches a helper by a port, since the page would keep it alive. Firefox opens a port only while this thread
 * is idle, so that is done long before the helper is needed.
 * @param {number} thread
 */
function openPort(thread) {
  const { port1: port, port2: enginePort } = new MessageChannel();
  postToPage({ helper: { thread, enginePort } }, [enginePort]);
  return { port, isStarted: false, partsSent: 0 };
}

/**
 * Sets how many threads the next request may use, and starts to count their tasks anew.
 * @param {number} count
 */
export function useThreads(count) {
  if (!board) return;
  threadCount = Math.min(count, MOST_THREADS);
  exported.set_threads(threadCount);
  for (let thread = 1; thread < threadCount; thread++) helpers[thread] ??= openPort(thread);
  for (let thread = 0; thread < threadCount; thread++) board[wordOf(thread, TASKS_DONE)] = 0;
}

/** How many of the shared tasks each thread has done. */
export function tasksByThread() {
  return Array.from({ length: threadCount }, (_, thread) => board?.[wordOf(thread, TASKS_DONE)] ?? 0);
}

/**
 * The page starts a helper, so that it can also end it.
 * @param {number} thread
 */
function askForHelper(thread) {
  const stack = exported.new_stack();
  helpers[thread].port.postMessage({ thread, board, stack, main: mainModule, memory: exported.memory, parts: listedParts() });
  helpers[thread].isStarted = true;
  postToPage({ wantedHelper: thread }, []);
}

/**
 * Wakes a helper that dozes, and sends a letter to one that is idle or lacks parts.
 * @param {number} thread
 */
function callHelper(thread) {
  const helper = helpers[thread];
  if (!helper.isStarted) askForHelper(thread);
  const state = wordOf(thread, STATE);
  const lacksParts = helper.partsSent < knownParts;
  if (lacksParts) sendLetter(thread, [...linkedParts]);
  if (Atomics.load(board, state) === AWAKE) return;
  if (Atomics.exchange(board, state, AWAKE) === DOZING) Atomics.notify(board, state);
  else if (!lacksParts) sendLetter(thread, []);
}

/**
 * @param {number} thread
 * @param {unknown[]} modules
 */
function sendLetter(thread, modules) {
  const letter = Atomics.add(board, wordOf(thread, LETTERS_SENT), 1) + 1;
  helpers[thread].partsSent = knownParts;
  helpers[thread].port.postMessage({ letter, modules });
}

const hasEnded = () => Atomics.load(board, UNFINISHED) === 0;

/**
 * A helper that traps leaves its task unfinished. The page hears of that, and ends all the threads.
 * @param {number} job
 * @param {number} count
 */
export function shareTasks(job, count) {
  knownParts = linkedParts.size;
  board[JOB] = job;
  board[TASKS] = count;
  board[WANTED_THREADS] = Math.min(count, threadCount);
  board[UNFINISHED] = count;
  // The engine has claimed the first task, so that it gets the same rows of one kernel after another.
  Atomics.store(board, OFFER, (knownParts << TASK_BITS) + count - 1);
  for (let thread = 1; thread < board[WANTED_THREADS]; thread++) callHelper(thread);
  runTask(0, 0);
  work(0);
  if (spinUntil(hasEnded, 2 * SHORT_SPIN_MS)) return;
  for (let unfinished; (unfinished = Atomics.load(board, UNFINISHED)) > 0; ) Atomics.wait(board, UNFINISHED, unfinished);
}

/**
 * Works until there has been nothing to do for a while, or a later letter is on its way.
 * @param {number} thread
 * @param {number} letter
 */
function stayAwake(thread, letter) {
  const hasMail = () => Atomics.load(board, wordOf(thread, LETTERS_SENT)) !== letter;
  const isWanted = () => unclaimedIn(Atomics.load(board, OFFER)) > 0 && thread < board[WANTED_THREADS];
  const isCalled = () => isWanted() || hasMail();
  let patienceMs = SHORT_SPIN_MS;
  while (!hasMail()) {
    if (isWanted()) work(thread);
    const wasSpinning = spinUntil(isCalled, patienceMs);
    patienceMs = wasSpinning ? Math.min(2 * patienceMs, LONGEST_SPIN_MS) : SHORT_SPIN_MS;
    if (!wasSpinning && !dozeUntil(isCalled, thread)) return;
  }
}

/**
 * Gives whether the helper was called. If not, it counts as idle.
 * @param {() => boolean} isCalled
 * @param {number} thread
 */
function dozeUntil(isCalled, thread) {
  const state = wordOf(thread, STATE);
  Atomics.store(board, state, DOZING);
  // The engine looks at the state only after it has made its offer, so one of the two sees the other.
  if (isCalled()) Atomics.store(board, state, AWAKE);
  Atomics.wait(board, state, DOZING, DOZE_MS);
  return Atomics.compareExchange(board, state, DOZING, IDLE) === AWAKE;
}

/**
 * Makes this thread a helper of the engine at the other end of `port`.
 * @param {MessagePort} port
 * @param {(message: object) => void} tellPage
 */
export function help(port, tellPage) {
  port.onmessage = ({ data: { thread, board: sharedBoard, stack, main, memory, parts } }) => {
    board = sharedBoard;
    exported = instantiate(main, memory).exports;
    // The first global is the stack pointer.
    exported.global0.value = stack;
    startLinking(exported, parts, tellPage);
    port.onmessage = ({ data: { letter, modules } }) => {
      keepCompiled(modules);
      for (const [part] of modules) linkNow(part);
      knownParts = Math.max(knownParts, modules.length);
      stayAwake(thread, letter);
    };
  };
}
