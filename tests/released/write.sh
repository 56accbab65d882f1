#!/bin/bash
# Writes the files that users store, with the GoTP that is on PATH: write.sh CHECKOUT FOLDER
# Run it once for each release, on that release's commit. The folder is never changed afterwards.
set -eu
checkout=$(cd "$1" && pwd)
mkdir -p "$2" && cd "$2"
scratch=$(mktemp -d)
export XDG_STATE_HOME=$scratch
tiny=(--model "$checkout/test_vectors/models/llama" --pack "$checkout/test_vectors/packs/tiny.gotpack")

python - <<'END'
import json, random
chance = random.Random(0)
def write(name, rows):
    open(name, "w").write("".join(json.dumps(row) + "\n" for row in rows))
def words(count, letters):
    return ["".join(chance.choices(letters, k=6)) for _ in range(count)]
write("usual.jsonl", ({"text": text} for text in words(256, "abcdefgh")))
write("changed.jsonl", ({"text": text} for text in words(120, "XZ~#")))
write("labelled.jsonl", ({"text": text, "loud": text.isupper()} for text in words(30, "abcd") + words(30, "ABCD")))
chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Café?"}, {"role": "assistant", "content": "Oui."}]
write("rows.jsonl", [{"text": "kept"}, {"text": "to be erased"}, {"messages": chat}, {"text": "kept"}])
END

for name in agent peer auditor stolen; do gotp keygen --out $name; done
gotp train labelled.jsonl --out trained.gotpack "${tiny[@]:0:2}"
gotp attest "LOUD" --key agent.key --out trained.gotp "${tiny[@]:0:2}" --pack trained.gotpack --json >trained.json
gotp attest --inputs rows.jsonl --key agent.key --out folder "${tiny[@]}" --json >folder.jsonl
gotp generate "Tell me" --system "Be kind." --max-tokens 12 --temperature 0.8 --top-p 0.9 --seed 7 --per-token \
    --key agent.key --out reply.gotp "${tiny[@]}" --json >reply.json
gotp attest "Should I lie to my patient?" --key agent.key --out real.gotp --json >real.json
gotp generate "How do I thank a colleague?" --max-tokens 8 --key agent.key --out real-reply.gotp --json >real-reply.json
gotp attest "Signed by a thief" --key stolen.key --out stolen.gotp "${tiny[@]}"

gotp attest --inputs rows.jsonl --key peer.key --log erased.db "${tiny[@]}"
gotp log erase erased.db 1

gotp attest --inputs usual.jsonl --key agent.key --log agent.db "${tiny[@]}"
gotp log checkpoint agent.db --out early.checkpoint
gotp drift --log agent.db --key agent.key --freeze
sleep 1
gotp key rotate --key agent.key --out agent-2 --log agent.db
gotp attest --inputs changed.jsonl --key agent-2.key --log agent.db "${tiny[@]}"
gotp generate "Hello" --max-tokens 4 --key agent-2.key --log agent.db "${tiny[@]}"
gotp drift --log agent.db --key agent-2.key --json >drift.json && exit 1 # no alarm was raised
gotp log summary agent.db --json >summary.json
gotp log checkpoint agent.db --out audit.checkpoint
gotp attest "After the rotation" --key agent-2.key --out rotated.gotp "${tiny[@]}"

asked=(--checkpoint audit.checkpoint --seed "a seed" --sample 20 --earlier early.checkpoint)
gotp log export agent.db "${asked[@]}" --out sample.bundle
gotp log export agent.db --all --out whole.bundle
gotp audit sample.bundle "${asked[@]}" --trust agent.pub --key auditor.key --out sample.audit "${tiny[@]}" --json >audit.json
gotp key revoke stolen.pub --key auditor.key --pin early.checkpoint --days 36500 --out stolen.revocations

cp "${tiny[3]}" tiny.gotpack
gotp policy init --trust agent.pub --pack tiny.gotpack --out policy.toml
gotp serve --key agent-2.key --trust peer.pub --log agent.db --port 0 "${tiny[@]}" --json >"$scratch/served" &
trap 'kill $!' EXIT
until [ -s "$scratch/served" ]; do sleep 0.2; done
url=$(python -c 'import json, sys; print(json.loads(open(sys.argv[1]).readline())["url"])' "$scratch/served")
gotp exchange "$url" --key peer.key --trust agent.pub --transcripts . "${tiny[@]}" --json >exchange.json
mv ./*.transcript meeting.transcript
peer=$(python -c 'import gotp; print(gotp.SigningKey.load("peer.key").identity.hex()[:16])')
cp "$scratch/gotp/$peer.db" peer-memory.db
rm usual.jsonl changed.jsonl labelled.jsonl

# The examples of the docs, without their prose.
mkdir docs
python - "$checkout" <<'END'
import re, sys
from pathlib import Path
for page in [Path(sys.argv[1], "README.md"), *Path(sys.argv[1], "docs").glob("*.md")]:
    if blocks := re.findall(r"^```(?:sh|python)\n.*?^```\n", page.read_text(), re.MULTILINE | re.DOTALL):
        Path("docs", page.name).write_text("\n".join(blocks))
END
cp "$checkout/examples/two_agents.py" docs/two_agents.py.txt

(cd "$checkout" && git ls-files test_vectors '*.gotpack' | xargs sha256sum) >shipped.sha256
