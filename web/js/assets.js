// Where the files that the UI shows lie. Bundlers find them by these spellings.

export const iconUrl = () => new URL("./icon.svg", import.meta.url).href;

/** @param {string} name */
export const sampleUrl = (name) => new URL(`./samples/${name}`, import.meta.url).href;
