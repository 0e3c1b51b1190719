// Makes elements. A string only ever becomes a text node, so nothing that the host reports can be markup.

/** @type {(tag: string, className: string, ...children: (Node | string)[]) => HTMLElement} */
export function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @type {(tag: string, attributes?: Record<string, string>) => SVGElement} */
export function svg(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Leaves `parent` alone if it would look the same, so that text can be selected while the page is live.
 * @type {(parent: Element, ...children: (Node | string)[]) => void}
 */
export function fill(parent, ...children) {
  const next = /** @type {Element} */ (parent.cloneNode());
  next.append(...children);
  if (!next.isEqualNode(parent)) parent.replaceChildren(...next.childNodes);
}
