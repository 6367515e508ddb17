/** Undoes the encoding of `inspector/render/html/payload.py` and `packing.py`. */

/** @param {string} text @returns {Promise<Payload>} */
export function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

/** The index that a packed reference stands for, or -1. @param {number} here @param {number} code */
export function follow(here, code) {
  if (code === 0) return -1;
  return code > 0 ? here - code : -1 - code;
}

/** The tree of groups, as a list with the root first. @param {Payload} data */
export function unpackGroups({ groups: numbers, groupForms }) {
  /** @type {Group[]} */
  const groups = [];
  /** @type {Group[]} */
  const latestAtDepth = [];
  for (let at = 0, start = 0; at < numbers.length; at += 4) {
    const depth = numbers[at + 1];
    const parent = depth ? latestAtDepth[depth - 1] : null;
    start += numbers[at + 2];
    const group = {
      id: groups.length,
      form: groupForms[numbers[at]],
      start,
      stop: start + numbers[at + 3],
      parent,
      index: parent?.children.length ?? 0,
      children: [],
    };
    parent?.children.push(group);
    groups.push(group);
    latestAtDepth[depth] = group;
  }
  return groups;
}
