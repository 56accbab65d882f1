// What tokenizer.json says about tokens (spec/chats.md). It decodes byte-level tokens, and encodes nothing.

import { times } from './bytes.js';

const PUNCTUATION = /[!-&(-,./:-@[-`{-~]/;
const HTML_TAGS = (
  'a b i s u em strong code sub sup h[1-6] blockquote table caption td th tr thead tbody tfoot ' +
  'html body div span img ul li iframe footer'
).split(' ');
const HTML_TAG = new RegExp(`^</?(${HTML_TAGS.join('|')})>$`);

const isMarker = ({ special, content }) => special || (PUNCTUATION.test(content) && !HTML_TAG.test(content));

// A byte that is a visible Latin-1 character is spelt as that. The others take the characters from U+0100 up.
const isVisible = (byte) => (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
const ALL_BYTES = times(256, (byte) => byte);
const BYTE_OF = new Map([
  ...ALL_BYTES.filter(isVisible).map((byte) => [String.fromCharCode(byte), byte]),
  ...ALL_BYTES.filter((byte) => !isVisible(byte)).map((byte, i) => [String.fromCharCode(0x100 + i), byte]),
]);

/** An added token may have characters that spell no byte, and then stands for itself. */
function bytesSpelt(spelling) {
  const bytes = Array.from(spelling, (character) => BYTE_OF.get(character));
  return Buffer.from(bytes.includes(undefined) ? spelling : bytes);
}

export class Tokenizer {
  #spellings;
  #markers;

  constructor({ added_tokens: addedTokens, decoder, model }) {
    const added = addedTokens ?? [];
    this.controlTokens = new Set(added.filter(({ special }) => special).map(({ id }) => id));
    this.canDecode = decoder?.type === 'ByteLevel' && !Array.isArray(model.vocab);
    this.#markers = new Map(added.filter(isMarker).map(({ id, content }) => [id, content]));
    this.#spellings = new Map([
      ...Object.entries(this.canDecode ? model.vocab : {}).map(([spelling, id]) => [id, spelling]),
      ...added.map(({ id, content }) => [id, content]),
    ]);
  }

  decode(tokens) {
    return Buffer.concat(tokens.map((id) => bytesSpelt(this.#spellings.get(id) ?? ''))).toString();
  }

  /** Sets apart what decoding hides: a marker from a text that spells one, and an id that is no token. */
  pieces(tokens) {
    const pieces = [];
    for (const id of tokens) {
      if (this.#markers.has(id)) pieces.push({ marker: this.#markers.get(id) });
      else if (!this.#spellings.has(id)) pieces.push({ marker: `(token ${id})` });
      else if (pieces.at(-1)?.run) pieces.at(-1).run.push(id);
      else pieces.push({ run: [id] });
    }
    return pieces.map((piece) => (piece.run ? { text: this.decode(piece.run) } : piece));
  }
}
