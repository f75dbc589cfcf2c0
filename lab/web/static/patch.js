// Makes a part of the page equal to a fresh copy by changing only what differs. So the focus, a
// selection, typed text and an open <details> all stay, and none of them has to hold an update back.

// These belong to the reader, not to the server.
const KEPT_ATTRIBUTES = ["open", "aria-busy"];

// Only elements with the same key are taken for each other. A control's key has all that it acts
// on, so that the button under the focus or the pointer never turns into another.
function keyOf(element) {
  const names = ["id", "name", "href", "action", "formaction", "aria-label", "data-own"];
  const key = [element.tagName, ...names.map((name) => element.getAttribute(name))];
  if (element.matches("button, option")) key.push(element.value, element.textContent);
  if (element.matches("tr")) key.push(element.querySelector("a")?.getAttribute("href"));
  if (element.matches("tr, form")) {
    key.push(...[...element.querySelectorAll("[type=hidden]")].map((input) => input.value));
  }
  return JSON.stringify(key);
}

function patchAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !KEPT_ATTRIBUTES.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !KEPT_ATTRIBUTES.includes(name)) old.setAttribute(name, value);
  }
}

// Gives each fresh child its old counterpart, and removes the old children that have none.
function pairChildren(old, fresh) {
  const unpaired = new Map();
  for (const child of [...old.children].reverse()) {
    const key = keyOf(child);
    if (!unpaired.has(key)) unpaired.set(key, []);
    unpaired.get(key).push(child);
  }
  const pairs = new Map([...fresh.children].map((child) => [child, unpaired.get(keyOf(child))?.pop()]));
  for (const child of [...unpaired.values()].flat()) child.remove();
  return pairs;
}

export function patch(old, fresh) {
  // A script looks after what is inside an element that has `data-own`.
  if (old.hasAttribute("data-own") || old.isEqualNode(fresh)) return;
  patchAttributes(old, fresh);
  const pairs = pairChildren(old, fresh);
  let next = old.firstChild;
  const removeNext = () => {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  };
  for (const child of [...fresh.childNodes]) {
    const counterpart = pairs.get(child);
    if (counterpart) {
      // Moving an element would take the focus from it, so the text before it goes instead.
      while (!(next instanceof Element)) removeNext();
      if (next === counterpart) next = next.nextSibling;
      else old.insertBefore(counterpart, next);
      patch(counterpart, child);
    } else if (child.nodeType === Node.TEXT_NODE && next?.nodeType === Node.TEXT_NODE) {
      if (next.data !== child.data) next.data = child.data;
      next = next.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) removeNext();
}
