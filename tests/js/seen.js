// What a person needs in order to judge the layout, which this verifier takes on the signer's word.

const CAVEAT = 'The readings were reproduced from the tokens. The layout of the text as those tokens was not checked.';

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, '0')}`;

export function whatWasSeen({ tokens, unseen = '', unshown = [] }, spans, tokenizer) {
  const claims = { text_checked: false, unseen: [...unseen].map(codePoint), unshown };
  if (!tokenizer.canDecode) {
    const message = `${CAVEAT} They cannot be shown, because this verifier decodes only byte-level tokenizers.`;
    return { ...claims, seen: null, message };
  }
  const spanTexts = Object.entries(spans).map(([name, span]) => [name, tokenizer.decode(tokens.slice(...span))]);
  return {
    ...claims,
    seen: tokenizer.decode(tokens),
    seen_by_model: tokenizer.pieces(tokens),
    span_texts: Object.fromEntries(spanTexts),
    message: `${CAVEAT} Compare the conversation with "seen".`,
  };
}
