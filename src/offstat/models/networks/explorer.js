"use strict";
const source = document.currentScript.previousElementSibling;
const { variables, order, records, scale, effects, modelError } = JSON.parse(source.textContent);
const Z = 1.959963984540054;
const FEW_PEOPLE = 30;

// By variable, the set of levels that the reader has chosen.
const chosen = variables.map(() => new Set());
const sizeOf = (x) => variables[x].levels.length;
const sum = (values) => values.reduce((total, value) => total + value, 0);

// A factor is a flat table over `scope`, whose last variable changes fastest.
function strides(scope, over) {
  return over.map((x) => {
    const axis = scope.indexOf(x);
    return axis < 0 ? 0 : scope.slice(axis + 1).reduce((step, y) => step * sizeOf(y), 1);
  });
}

// The product of the factors, summed over the variable `gone`.
function combine(factors, gone) {
  const all = [...new Set(factors.flatMap((factor) => factor.scope))];
  const scope = all.filter((x) => x !== gone);
  const values = new Float64Array(scope.reduce((cells, x) => cells * sizeOf(x), 1));
  const steps = [...factors.map((factor) => factor.scope), scope].map((x) => strides(x, all));
  const places = steps.map(() => 0);
  const digits = all.map(() => 0);
  for (let axis = 0; axis >= 0; ) {
    let product = 1;
    for (let i = 0; i < factors.length; i++) product *= factors[i].values[places[i]];
    values[places[factors.length]] += product;
    for (axis = all.length - 1; axis >= 0; axis--) {
      const move = digits[axis] + 1 < sizeOf(all[axis]) ? 1 : -digits[axis];
      digits[axis] += move;
      for (let i = 0; i < steps.length; i++) places[i] += move * steps[i][axis];
      if (move > 0) break;
    }
  }
  return { scope, values };
}

// The chance of each of the target's levels together with the conditions, by variable elimination.
function joint(target, conditions) {
  const needed = new Set([target, ...conditions]);
  for (const x of needed) variables[x].family.forEach((parent) => needed.add(parent));
  let factors = [...needed].map((x) => ({ scope: variables[x].family, values: variables[x].table }));
  for (const x of conditions) {
    factors.push({ scope: [x], values: variables[x].levels.map((_, i) => +chosen[x].has(i)) });
  }
  for (const x of order.filter((x) => x !== target && needed.has(x))) {
    const merged = combine(factors.filter((factor) => factor.scope.includes(x)), x);
    factors = [...factors.filter((factor) => !factor.scope.includes(x)), merged];
  }
  return [...combine(factors, -1).values];
}

// Each level's share under the conditions on the other variables, with Wilson's interval.
function answer(target) {
  const conditions = order.filter((x) => x !== target && chosen[x].size);
  const chances = joint(target, conditions);
  const total = sum(chances);
  const chance = Math.max(total, 1e-30);
  const people = records * chance;
  const holding = variables.filter((x) => [target, ...conditions].every((y) => x.family.includes(y)));
  const sizes = (holding.length ? holding : [variables[target]]).map((x) => x.table.length);
  const rows = Math.min(...sizes) / sizeOf(target);
  const noise = 2 * Math.max(rows * chance, 1) * (scale / people) ** 2;
  const a = 1 + Z * Z * (effects[target] / people + (holding.length ? 0 : modelError));
  return chances.map((part) => {
    const estimate = part / total;
    const b = estimate + (a - 1) / 2;
    const half = Math.sqrt(Math.max(b * b - a * (estimate ** 2 - Z * Z * noise), 0));
    const lower = Math.max((b - half) / a, 0);
    return { part, estimate, lower, upper: Math.min((b + half) / a, 1) };
  });
}

// Labels are only ever set as text.
function add(parent, tag, className, text = "") {
  const element = Object.assign(document.createElement(tag), { className, textContent: text });
  return parent.appendChild(element);
}

function percent(share) {
  return (100 * share).toFixed(share < 0.0995 && share > 0 ? 1 : 0);
}

const explorer = document.createElement("div");
source.before(explorer);
const bar = add(explorer, "div", "conditions");
const sentence = add(bar, "span", "");
sentence.setAttribute("role", "status");
const reset = add(bar, "button", "", "Clear");
reset.addEventListener("click", () => {
  chosen.forEach((levels) => levels.clear());
  update();
});
const cards = add(explorer, "div", "cards");
const lines = variables.map((variable, x) => {
  const card = add(cards, "fieldset", "card");
  add(card, "legend", "", variable.title);
  const overall = joint(x, []);
  return variable.levels.map((label, level) => {
    const row = add(card, "label", "level");
    const box = Object.assign(add(row, "input", ""), { type: "checkbox", autocomplete: "off" });
    box.addEventListener("change", () => {
      chosen[x][box.checked ? "add" : "delete"](level);
      update();
    });
    add(row, "span", "name", label);
    const track = add(row, "span", "track");
    const fill = add(track, "span", "fill");
    add(track, "span", "overall").style.left = `${100 * overall[level]}%`;
    return { row, box, fill, share: add(row, "span", "share"), range: add(row, "span", "range") };
  });
});
add(explorer, "p", "more", "A black tick marks the share among everyone. A variable's own " +
  "choices do not change its shares, which show how common each choice is.");

function update() {
  const conditions = [];
  let chance = 1;
  variables.forEach((variable, x) => {
    const shares = answer(x);
    shares.forEach(({ estimate, lower, upper }, level) => {
      const { row, box, fill, share, range } = lines[x][level];
      box.checked = chosen[x].has(level);
      row.classList.toggle("excluded", chosen[x].size > 0 && !box.checked);
      Object.assign(row.dataset, { estimate, lower, upper });
      fill.style.width = `${100 * estimate}%`;
      share.textContent = `${percent(estimate)}%`;
      range.textContent = `${percent(lower)}\u2013${percent(upper)}`;
    });
    if (chosen[x].size) {
      const labels = variable.levels.filter((_, level) => chosen[x].has(level));
      conditions.push(`${variable.title} is ${labels.join(" or ")}`);
      chance = sum([...chosen[x]].map((level) => shares[level].part));
    }
  });
  const size = chance < 0.001 ? "under 0.1" : `about ${percent(chance)}`;
  const caution = records * chance < Math.max(FEW_PEOPLE, 3 * scale)
    ? " The survey has too few such people to say much about them." : "";
  sentence.textContent = conditions.length
    ? `Where ${conditions.join(", and ")}: ${size}% of everyone.${caution}`
    : "Everyone. Tick one or more answers below.";
  reset.disabled = !conditions.length;
}
update();
