// Shortens nodes' names to fit their boxes, and keeps the part that tells similar names apart.
const FITS = 18; // characters
const HEAD = 5;

function commonLength(one, other = []) {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}

/** Returns a label for each node's id. The style sheet cuts whatever is still too long. */
export function labelsOf(nodes) {
  const sorted = nodes.toSorted((a, b) => (a.name < b.name ? -1 : 1)), names = sorted.map(({ name }) => [...name]);
  return new Map(sorted.map(({ id, name }, at) => {
    const letters = names[at];
    const shared = Math.max(commonLength(letters, names[at - 1]), commonLength(letters, names[at + 1]));
    if (letters.length <= FITS || shared < FITS - HEAD) return [id, name];
    // Resume at the word in which it first differs from its nearest neighbour.
    const word = letters.slice(0, shared).findLastIndex((letter) => !/[\p{L}\p{N}]/u.test(letter)) + 1;
    const from = Math.min(Math.max(word, shared - 8), letters.length - (FITS - HEAD - 1));
    return [id, `${letters.slice(0, HEAD).join("")}…${letters.slice(from).join("")}`];
  }));
}
