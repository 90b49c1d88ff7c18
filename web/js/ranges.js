// Reads a file that is still on its host, by HTTP ranges. A reader cannot wait, so all this is synchronous.

/** @typedef {{ start: number, file: { size: number }, tag: string | null }} Piece Some of a file's bytes, and its ETag. */
/**
 * @typedef {object} RemoteFile
 * @property {number} id
 * @property {string} url
 * @property {number} size
 * @property {Piece[]} pieces those that have come
 * @property {number} room how many more bytes may be kept
 * @property {number} fetched how many bytes have come
 * @property {Piece} [latest] the last piece for which there was no room
 */
/**
 * @typedef {object} Host
 * @property {(file: any, start: number, end: number) => Uint8Array} readLocal
 * @property {(url: string, range: string) => { status: number, tag: string | null, file?: { size: number } }} fetchRange
 * @property {(news: { id: number, fetched: number, piece?: Piece }) => void} tellOfPiece
 */

/** A request asks for as much as has come of its file so far, within these bounds. So a header costs few bytes, and weights few requests. */
const LEAST_PIECE_BYTES = 1 << 18;
const MOST_PIECE_BYTES = 1 << 24;
const TRIES = 3;

/** Why a piece did not come. The engine only hears that a read failed, and may take the file for one that is not there. */
export const downloads = { failure: /** @type {object | undefined} */ (undefined) };

/**
 * @param {RemoteFile} remote
 * @param {number} start
 * @param {number} wantedEnd
 * @param {Host} host
 * @returns {Piece}
 */
function fetchPiece(remote, start, wantedEnd, host) {
  const length = Math.min(Math.max(wantedEnd - start, remote.fetched, LEAST_PIECE_BYTES), MOST_PIECE_BYTES);
  const laterStarts = remote.pieces.map((piece) => piece.start).filter((later) => later > start);
  const end = Math.min(start + length, remote.size, ...laterStarts);
  const firstTag = remote.pieces[0]?.tag;
  let cause = "";
  for (let tries = 0; tries < TRIES; tries++) {
    const { status, tag, file } = host.fetchRange(remote.url, `bytes=${start}-${end - 1}`);
    if (file && tag && firstTag && tag !== firstTag) {
      cause = "the file has changed since it was opened; open its link again";
      break;
    }
    // A host may send a small file whole.
    if (status === 200 && file?.size === remote.size) return { start: 0, file, tag };
    if (status === 206 && file?.size === end - start) return { start, file, tag };
    cause = `${status >= 300 ? `HTTP ${status}` : "the connection broke off"}. What has come is kept, so try again`;
  }
  const message = `the download of ${remote.url} failed at byte ${start} of ${remote.size}: ${cause}`;
  downloads.failure = { message, file: remote.url };
  throw new Error(message);
}

/**
 * @param {RemoteFile} remote
 * @param {number} start
 * @param {number} end
 * @param {Host} host
 */
export function readRemote(remote, start, end, host) {
  const bytes = new Uint8Array(end - start);
  for (let at = start; at < end; ) {
    let piece = [remote.latest, ...remote.pieces].find((kept) => kept && kept.start <= at && at < kept.start + kept.file.size);
    if (!piece) {
      piece = fetchPiece(remote, at, end, host);
      remote.fetched += piece.file.size;
      const isKept = piece.file.size <= remote.room;
      if (isKept) keepPiece(remote, piece);
      else remote.latest = piece;
      host.tellOfPiece({ id: remote.id, fetched: remote.fetched, piece: isKept ? piece : undefined });
    }
    const part = host.readLocal(piece.file, at - piece.start, Math.min(end - piece.start, piece.file.size));
    bytes.set(part, at - start);
    at += part.length;
  }
  return bytes;
}

/**
 * @param {RemoteFile} remote
 * @param {Piece} piece
 */
function keepPiece(remote, piece) {
  remote.pieces.push(piece);
  remote.room -= piece.file.size;
}
