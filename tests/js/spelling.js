// The one spelling of a conversation's JSON and of its date (spec/chats.md).

const DEEPEST = 64;
const PIECES = /"[^"\\]*(?:\\.[^"\\]*)*"|[,:] |[[\]{}]|[\w.+-]+/gy;

function parses(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** JavaScript escapes just what Python does, but for a lone surrogate, which has no spelling. */
function isSpeltText(quoted) {
  const value = JSON.parse(quoted);
  return value.isWellFormed() && JSON.stringify(value) === quoted;
}

/**
 * Works on the pieces of the text, because JSON.parse loses repeated keys, their order and long integers.
 * Numbers with a fraction or an exponent are left unchecked, as the protocol allows.
 */
export function isSpeltJson(text) {
  if (!parses(text)) return false;
  const pieces = text.match(PIECES) ?? [];
  const keysOfOpenObjects = [];
  let depth = 0;
  for (const [i, piece] of pieces.entries()) {
    if (piece === ']' || piece === '}') depth -= 1;
    if (depth > DEEPEST) return false;
    if (piece === '[' || piece === '{') depth += 1;
    if (piece === '-0' || (piece.startsWith('"') && !isSpeltText(piece))) return false;
    if (piece === '{') keysOfOpenObjects.push(new Set());
    if (piece === '}') keysOfOpenObjects.pop();
    if (piece !== ': ') continue;
    const [keys, key] = [keysOfOpenObjects.at(-1), pieces[i - 1]];
    if (keys.has(key)) return false;
    keys.add(key);
  }
  // The pieces stop at the first white space that is missing or out of place.
  return pieces.join('') === text;
}

/** Date rolls a day that does not exist into the next month, so the time must come back as it went in. */
export function isSpeltDate(text) {
  return /^(?!0000)\d{4}-/.test(text) && new Date(`${text}Z`).toJSON() === `${text}.000Z`;
}
