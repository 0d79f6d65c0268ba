// The example browser. Text enters the page only as text nodes.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const colours = new Map(data.colours);
const [search, onlyRepeats, position, previous, next, cards] =
  ["search", "only-repeats", "position", "previous", "next", "cards"].map((id) => document.getElementById(id));
const pageSize = 2;
let page = 0;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// A token's leading space stays outside its span, so that marks cover only the word.
function tokenSpan(parent, token) {
  const span = element("span", "", token.trimStart());
  parent.append(token.startsWith(" ") ? " " : "", span);
  return span;
}

function line(label, content, aside = "") {
  return element("div", "line", element("span", "", ...label), content, element("span", "", aside));
}

function card(example) {
  const source = element("div", "source");
  const readout = element("div", "readout");
  const percent = (share) => `${Math.round(100 * share)}%`;
  let chosen;

  function showSource(reading, attention) {
    const forms = example.readings[reading];
    source.replaceChildren();
    const spans = forms.map((form) => tokenSpan(source, form));
    if ([...forms.join("").replace(/\s/g, "")].length < example.characters) source.append(" …");
    for (const [index, weight] of attention) {
      spans[index].className = "attended";
      spans[index].style.setProperty("--weight", weight);
    }
  }

  function choose(output, index, span) {
    const attention = output.attention[index];
    chosen?.classList.remove("chosen");
    chosen = span;
    span.classList.add("chosen");
    showSource(output.reading, attention);
    const [most] = attention.toSorted((a, b) => b[1] - a[1]);
    const looked = most ? `${percent(most[1])} of the attention on “${example.readings[output.reading][most[0]].trim()}”` : "";
    const copied = output.copied ? `copy probability ${percent(output.copied[index])}` : "";
    readout.textContent = `“${span.textContent}”: ${[copied, looked].filter(Boolean).join(" · ")}`;
  }

  function outputLine(output) {
    const headline = element("div", "headline");
    output.words.forEach((word, index) => {
      const span = tokenSpan(headline, word);
      span.classList.toggle("repeat", output.repeats.includes(index));
      if (!output.attention) return;
      span.classList.add("word");
      span.style.setProperty("--copied", output.copied?.[index] ?? 0);
      span.tabIndex = 0;
      for (const event of ["mouseenter", "focus"]) span.addEventListener(event, () => choose(output, index, span));
    });
    if (!output.words.length) headline.append(element("small", "", "(empty)"));
    const dot = element("i", "");
    dot.style.background = colours.get(output.system);
    return line([dot, output.system], headline, output.rougeL.toFixed(1));
  }

  const references = example.references.map((text, index) =>
    line(["Reference"], element("div", "reference", text), index ? "" : "ROUGE-L"));
  const top = line([`Source ${example.number}`], source);
  const node = element("article", "card", top, ...references, ...example.outputs.map(outputLine), readout);
  showSource(0, []);
  node.querySelector(".word")?.dispatchEvent(new Event("mouseenter"));
  return node;
}

function matches(example) {
  const texts = [example.readings[0], ...example.outputs.map((output) => output.words)].map((words) => words.join(""));
  const wanted = search.value.trim().toLowerCase();
  return [...texts, ...example.references].some((text) => text.toLowerCase().includes(wanted))
    && (!onlyRepeats.checked || example.outputs.some((output) => output.attention && output.repeats.length));
}

function show(newPage) {
  page = newPage;
  const found = data.examples.filter(matches);
  const [start, end] = [page * pageSize, Math.min((page + 1) * pageSize, found.length)];
  cards.replaceChildren(...found.slice(start, end).map(card));
  position.textContent = found.length ? `${start + 1}–${end} of ${found.length}` : "No example matches";
  previous.disabled = page === 0;
  next.disabled = end === found.length;
}

for (const filter of [search, onlyRepeats]) filter.addEventListener("input", () => show(0));
previous.addEventListener("click", () => show(page - 1));
next.addEventListener("click", () => show(page + 1));
show(0);
