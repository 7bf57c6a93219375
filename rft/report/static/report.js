// The lists of problems and lessons. Only one page of each is in the document, and all text goes in as text.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const number = (count) => count.toLocaleString("en");

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function text(value, className = "", tag = "div") {
  return value && Object.assign(element(tag, `text ${className}`, value), { dir: "auto" });
}

function field(title, value, className) {
  return value && element("div", "field", element("small", "", title), text(value, className));
}

function button(title, onclick) {
  return Object.assign(element("button", "", title), { type: "button", onclick });
}

function images(places) {
  const image = (place, index) =>
    place === null
      ? element("small", "", "[image left out]")
      : Object.assign(new Image(), { src: data.images[place], alt: `Image ${index + 1} of the question` });
  return places.length > 0 && element("span", "images", ...places.map(image));
}

// Its content is made when it is first opened.
function disclosure(title, content, className = "") {
  const details = element("details", className, element("summary", "", title));
  details.addEventListener("toggle", () => details.append(...content().filter(Boolean)), { once: true });
  return details;
}

// The filters and pages belong to the history's entry, and the controls and lists are drawn from them alone.
let view = {};
const painters = [];

function go(changes, replace = false) {
  history[replace ? "replaceState" : "pushState"]({ ...view, ...changes }, "");
  paint();
}

function paint() {
  // A link within the page makes an entry with no state.
  if (!history.state) history.replaceState(view, "");
  view = history.state;
  for (const painter of painters) painter();
}

// `find` sets the list's controls, and gives its items and a note on their number.
function pagedList(container, pageSize, render, find) {
  const [list, status] = [element("div"), element("span")];
  list.tabIndex = -1;
  status.setAttribute("role", "status");
  const start = () => view[container.id] ?? 0;
  const turn = (pages) => () => {
    go({ [container.id]: start() + pages * pageSize });
    list.focus({ preventScroll: true });
    if (container.getBoundingClientRect().top < 0) container.previousElementSibling.scrollIntoView();
  };
  const [previous, next] = [button("Previous", turn(-1)), button("Next", turn(1))];
  container.append(list, element("div", "pager", status, previous, next));

  let drawn = "";
  painters.push(() => {
    const [items, note] = find();
    // The page may have been written again since, with fewer items.
    if (start() >= items.length) view[container.id] = 0;
    const page = items.slice(start(), start() + pageSize);
    // What the reader has opened stays open when the other list changes.
    if (JSON.stringify(page) !== drawn) list.replaceChildren(...page.map(render));
    drawn = JSON.stringify(page);
    const range = `${number(start() + 1)}–${number(start() + page.length)} of ${number(items.length)}`;
    status.textContent = (page.length ? range : "None") + note;
    previous.disabled = start() === 0;
    next.disabled = start() + pageSize >= items.length;
  });
}

function effects(verb, { total, held_out, some }, arm) {
  const counts = [[total - held_out, "training"], [held_out, "held-out"]].filter(([count]) => count);
  const title = `${verb} ${counts.map(([count, part]) => `${number(count)} ${part}`).join(" and ")} problem`;
  const card = (one) =>
    element(
      "article",
      "",
      field(one.held_out ? "Held-out" : "Training", one.question),
      field(arm ? "base" : "Without", one.before || "[empty]", "response"),
      field(arm ?? "With", one.after || "[empty]", "response"),
    );
  const more = total > some.length && element("small", "", `… and ${number(total - some.length)} more.`);
  return total > 0 && disclosure(title + (total > 1 ? "s" : ""), () => [...some.map(card), more], verb.toLowerCase());
}

function phraseOutcome({ arm, total, before, after }) {
  const figures = `Held-out problems with its phrase: ${number(total)}. Right with base: ${number(before)}; with ${arm}: ${number(after)}.`;
  return element("p", "outcome", total ? figures : "No held-out problem has its phrase.");
}

function practice({ total, outdated, some }) {
  const title = `${number(total)} practice problem${total > 1 ? "s" : ""}` + (outdated ? `, ${number(outdated)} out of date` : "");
  const card = (one) => element("article", "", field("Made up", one.question), field("Response", one.response, "response"));
  const more = total > some.length && element("small", "", `… and ${number(total - some.length)} more.`);
  return some.length ? disclosure(title, () => [...some.map(card), more], "practice") : element("small", "", title);
}

function lessonCard(lesson) {
  const facts = [
    lesson.uses && `helped ${number(lesson.helpful)}, harmed ${number(lesson.harmful)}, used ${number(lesson.uses)}`,
    lesson.lesson && lesson.error_type,
    lesson.round && `round ${lesson.round}`,
    lesson.status !== "active" && lesson.status,
    lesson.pinned && "pinned",
    lesson.id,
  ];
  const more = { "Wrong answer": lesson.wrong_answer, Reflection: lesson.reflection };
  return element(
    "article",
    "lesson",
    element(
      "small",
      "record",
      element("span", "tag", lesson.kind),
      ...facts.filter(Boolean).map((fact) => element("bdi", "", fact)),
    ),
    text(lesson.lesson, "advice"),
    field("Question", lesson.question, "asked"),
    images(lesson.images),
    field("Answer", lesson.answer),
    field("Response", lesson.response, "response"),
    lesson.phrase && phraseOutcome(lesson.phrase),
    effects("Fixed", lesson.fixed, lesson.phrase?.arm),
    effects("Broke", lesson.broke, lesson.phrase?.arm),
    lesson.practice && practice(lesson.practice),
    Object.values(more).some(Boolean) &&
      disclosure("The mistake behind it", () => Object.entries(more).map((entry) => field(...entry))),
  );
}

function shownCard(id) {
  const shown = data.shown[id];
  if (!shown) return element("article", "quiet", `Entry ${id} is no longer in the memory.`);
  return element(
    "article",
    "",
    field(shown.is_practice ? "Practice, made up" : "Question", shown.question),
    images(shown.images),
    field("Response", shown.response, "response"),
    field("Advice", shown.lesson),
    shown.edited && element("small", "", "As it was shown. It has been edited since."),
  );
}

function problemCard({ row, compared }) {
  const problem = data.problems[row];
  const answer = (arm) => {
    const { verdict, response, feedback } = problem.arms[arm];
    const standing = element("span", `standing ${verdict === "correct" ? "correct" : "failed"}`, verdict);
    return element(
      "div",
      compared.includes(arm) ? "compared" : "",
      element("small", "verdict", element("b", "", arm), standing),
      text(response || "[empty]", "response"),
      text(feedback, "", "small"),
    );
  };
  // Arms are mostly shown the same entries.
  const readers = new Map();
  for (const arm of data.arms.filter((arm) => problem.arms[arm].lessons.length)) {
    const ids = JSON.stringify(problem.arms[arm].lessons);
    readers.set(ids, [...(readers.get(ids) ?? []), arm]);
  }
  const used = ([ids, arms]) =>
    disclosure(`Shown to ${arms.join(" and ")} (${JSON.parse(ids).length})`, () => JSON.parse(ids).map(shownCard));
  return element(
    "article",
    "problem",
    element("small", "", element("bdi", "", problem.origin)),
    text(problem.question, "question"),
    images(problem.images),
    field("Earlier turns", problem.context),
    field("Options", problem.options.join("\n")),
    field("Correct", problem.answer),
    element("div", "answers", ...data.arms.map(answer)),
    ...[...readers].map(used),
  );
}

function browseProblems(container) {
  const select = document.getElementById("change");
  const kinds = Object.keys(data.changes[0].kinds);
  const buttons = kinds.map((kind) => button(kind, () => go({ kind, [container.id]: 0 })));
  select.append(...data.changes.map(({ before, after }, index) => new Option(`${before} → ${after}`, index)));
  select.onchange = () => go({ change: select.value, kind: null, [container.id]: 0 });
  document.getElementById("kinds").append(...buttons);

  pagedList(container, 4, problemCard, () => {
    select.value = data.changes[view.change] ? view.change : 0;
    const { before, after, kinds: lists } = data.changes[select.value];
    const chosen = view.kind ?? kinds.find((kind) => lists[kind].total) ?? kinds[0];
    kinds.forEach((kind, index) => {
      buttons[index].textContent = `${number(lists[kind].total)} ${kind}`;
      buttons[index].setAttribute("aria-pressed", kind === chosen);
    });
    const { rows, total } = lists[chosen];
    const items = rows.map((row) => ({ row, compared: [before, after] }));
    return [items, rows.length < total ? `, drawn from ${number(total)}` : ""];
  });
}

function browseLessons(container) {
  const [search, order] = ["search", "order"].map((id) => document.getElementById(id));
  const filters = [...document.querySelectorAll("[data-filter]")];
  const controls = [search, order, ...filters];
  const fold = (words) => words.normalize("NFKC").toLowerCase();
  const searched = ["lesson", "question", "answer", "response", "wrong_answer", "reflection"];
  const haystacks = [];
  const haystack = (lesson, index) => (haystacks[index] ??= fold(searched.map((name) => lesson[name]).join("\n")));

  for (const filter of filters) {
    const name = filter.dataset.filter;
    const distinct = new Set(data.lessons.map((lesson) => lesson[name]));
    const values = [...distinct].filter((value) => value !== "").sort((a, b) => (a > b) - (a < b));
    const title = (value) => (typeof value === "number" ? `${name} ${value}` : value.slice(0, 30));
    for (const value of values) filter.append(new Option(title(value), value));
    filter.hidden = distinct.size < 2;
  }
  for (const control of controls) {
    control.oninput = () => {
      // One search is one step back, however many letters it has.
      const isRefined = control === search && Boolean(view.lessons?.search && search.value);
      go({ lessons: { ...view.lessons, [control.id]: control.value }, [container.id]: 0 }, isRefined);
    };
  }

  pagedList(container, 6, lessonCard, () => {
    for (const control of controls) {
      const value = view.lessons?.[control.id] ?? "";
      if (control.value !== value) control.value = value;
    }
    const words = fold(search.value).split(/\s+/).filter(Boolean);
    const set = filters.filter((filter) => filter.value);
    const found = data.lessons.filter(
      (lesson, index) =>
        set.every((filter) => String(lesson[filter.dataset.filter]) === filter.value) &&
        words.every((word) => word === lesson.id || haystack(lesson, index).includes(word)),
    );
    const key = order.value;
    if (key) found.sort((one, other) => other[key] - one[key]);
    return [found, words.length || set.length ? " that match" : ""];
  });
}

for (const holder of document.querySelectorAll("[data-images]")) {
  holder.replaceWith(images(JSON.parse(holder.dataset.images)));
}
for (const [id, browse] of [["problem-list", browseProblems], ["lesson-list", browseLessons]]) {
  const container = document.getElementById(id);
  if (container) browse(container);
}
for (const link of document.querySelectorAll("[data-view]")) {
  link.onclick = (event) => {
    event.preventDefault();
    const section = document.querySelector(link.hash);
    go({ ...JSON.parse(link.dataset.view), [section.querySelector("[id$=-list]").id]: 0 });
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  };
}
addEventListener("popstate", paint);
addEventListener("pageshow", paint);
paint();
