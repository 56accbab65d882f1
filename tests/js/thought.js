// Reasoning that an assistant wrote into its text (spec/attestation.md).

/** The thought, and the words after it. */
export function splitThought({ role, text, in_thought: inThought }) {
  const unclosed = inThought ? text : '';
  const thought = role === 'assistant' ? (/^.*<\/think>\n*|^\n*<think>.*/s.exec(text)?.[0] ?? unclosed) : '';
  return [thought, text.slice(thought.length)];
}
