// The fields that every failure has, beside its message.

/** @typedef {"bad_file" | "unsupported" | "bad_option" | "limit" | "check"} Kind */
/** @typedef {{ kind: Kind, message: string, file: string | null, node: string | null }} Fields */
/** @typedef {Error & Fields} Failure */

/**
 * The fields of whatever was thrown, as plain data that can be posted to another thread.
 * @param {any} thrown an error, its fields, or its message
 * @param {Kind} [kind] for one that has none
 * @returns {Fields}
 */
export function fieldsOf(thrown, kind = "bad_file") {
  const message = thrown?.message ?? String(thrown);
  return { kind: thrown?.kind ?? kind, message, file: thrown?.file ?? null, node: thrown?.node ?? null };
}

/**
 * Whatever was thrown, as an `Error` with those fields. One that is an `Error` already keeps its class and its stack.
 * @param {any} thrown
 * @param {Kind} [kind]
 * @returns {Failure}
 */
export function failure(thrown, kind) {
  const { message, ...fields } = fieldsOf(thrown, kind);
  return Object.assign(thrown instanceof Error ? thrown : new Error(message), fields);
}
