// Writing to the document. Nothing here parses markup, so users' text stays text.
// What has not changed is left alone, so that it keeps the selection and the focus.

export function byId(id) {
  return document.getElementById(id);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setTone(element, tone) {
  element.dataset.tone = tone ?? "";
}

export function create(tag, className = "", ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

// showList gives the parent a child for each item.
export function showList(parent, items, createChild, showChild) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  while (parent.children.length < items.length) parent.append(createChild());
  items.forEach((item, index) => showChild(parent.children[index], item));
}

// showRows is showList for rows of plain cells. A row has a tone, and a text for each cell.
export function showRows(parent, rows, createRow) {
  showList(parent, rows, createRow, (element, row) => {
    setTone(element, row.tone);
    row.texts.forEach((text, index) => setText(element.children[index], text));
  });
}

// A command stands between backticks. A backtick in a "quoted name", or in a command's 'quoted word', is a user's own.
const NAME_OR_COMMAND = /"(?:[^"\\]|\\.)*"|`((?:'[^']*'|\\.|[^`'\\])+)`/g;

// setMessage shows a cause or a remedy, with its commands as code.
export function setMessage(element, message) {
  if (element.dataset.message === message) return;
  element.dataset.message = message;
  const parts = [];
  let end = 0;
  for (const match of message.matchAll(NAME_OR_COMMAND)) {
    const [whole, command] = match;
    if (command === undefined) continue;
    parts.push(message.slice(end, match.index), create("code", "", command));
    end = match.index + whole.length;
  }
  element.replaceChildren(...parts, message.slice(end));
}
