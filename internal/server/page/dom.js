// Builds and updates elements. Text only ever enters the page as a text node or an attribute's
// value, so no name or message can become markup.

const svgTags = new Set(['svg', 'path', 'line']);

// h('a.row.wide', {href}, child, ...) makes an element. Attributes and children that are null,
// undefined or false are left out.
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = svgTags.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute('class', classes.join(' '));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (present(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(present));
  return element;
}

const present = (value) => value !== null && value !== undefined && value !== false;

// patch makes an element's children look like the given ones. It keeps the elements that are
// there, and with them the focus, the selection and what is being typed.
export function patch(parent, children) {
  children = children.flat().filter(present);
  children.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old.nodeType === Node.TEXT_NODE) old.data === next.data || (old.data = next.data);
    else if (!old.isEqualNode(next)) {
      for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, [...next.childNodes]);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// prose shows `commands` in a message as code.
export const prose = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h('code', null, part) : part));

export const pill = (word) => h(`span.pill.${word}`, null, word[0].toUpperCase() + word.slice(1));

export const card = (title, aside, ...body) =>
  h('section.card', null, h('header', null, h('h2', null, title), aside), body);

export const nothing = (text) => h('p.nothing', null, text);

// table takes its columns as [heading, class] pairs. On a phone each cell shows its own heading.
export function table(columns, rows) {
  const cell = (tag, [heading, className], content) =>
    h(tag, { class: className, 'data-label': heading }, content);
  return h('table', null,
    h('thead', null, h('tr', null, columns.map((column) => cell('th', column, column[0])))),
    h('tbody', null, rows.map((row) => h('tr', null, row.map((content, i) => cell('td', columns[i], content))))));
}
