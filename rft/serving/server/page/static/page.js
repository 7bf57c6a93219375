"use strict";
// All text goes in as text nodes. The server's policy refuses any string as HTML.

const byId = id => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formValues = form => Object.fromEntries(new FormData(form));
let state;

function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const text = (content, kind = "") => content && make("p", {className: `text ${kind}`, dir: "auto"}, content);
const button = (name, act) => make("button", {type: "button", onclick: guarded(act)}, name);
const fill = (id, nodes, ifNone) =>
  byId(id).replaceChildren(...(nodes.length ? nodes : [make("p", {className: "none"}, ifNone)]));
const tag = (name, kind = "") => make("span", {className: `tag ${kind}`}, name);
const pictures = urls => urls.map(src => make("img", {src, alt: "An image of the question"}));
const turn = one => make("div", {className: "turn"}, make("small", {}, one.role), text(one.content), ...pictures(one.images));

let key = sessionStorage.getItem("key");

function locked() {
  const message = key ? "That is the wrong key." : "Give the key that the server was started with.";
  key = null;
  sessionStorage.removeItem("key");
  byId("unlock").hidden = false;
  byId("unlock").key.select();
  byId("unlock").key.focus();
  return new Error(message);
}

async function call(route, body) {
  // No key has other characters, and the browser would refuse to send some.
  if (key && /[^ -~]/.test(key)) throw locked();
  const headers = {"Content-Type": "application/json", ...(key && {Authorization: `Bearer ${key}`})};
  const reply = await fetch(route, {method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body)});
  const content = await reply.json();
  if (reply.status === 401) throw locked();
  if (!reply.ok) throw new Error(content.error.message);
  return content;
}

function complain(trouble, message) {
  Object.assign(trouble, {textContent: message, hidden: false}).scrollIntoView({block: "nearest"});
}

// A failure is shown in the form that it came from, if that has a place for it.
function guarded(act) {
  return async event => {
    const trouble = event?.target?.closest?.("form")?.querySelector("[role=alert]") ?? byId("trouble");
    trouble.hidden = true;
    try {
      await act(event);
    } catch (error) {
      complain(trouble, error.message);
    }
  };
}

function onSubmit(form, act) {
  form.onkeydown = event => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  form.onsubmit = guarded(async event => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    try {
      await act(formValues(form));
    } finally {
      form.ariaBusy = "false";
    }
  });
  return form;
}

// Asking and correcting

function standing(answer) {
  const unsent = answer.answer && answer.lesson && !state.sends_advice;
  return {
    "in force": [
      "Saved, and in force.",
      answer.answer ? `It holds at once for ${state.with_memory.join(" and ") || "the arms with the memory"}.` :
        "The model is shown the advice with questions like this one.",
      answer.holds_for && `Its question now reads: ${answer.holds_for}`,
      answer.is_private && "It is for this caller alone.",
      unsent && "The advice is kept for you to read: this run sends the model cases without their advice.",
    ].filter(Boolean).join(" "),
    kept: "Saved for the next training. It changes no answer until then.",
    replaced: "A later correction of this question has taken its place.",
    withdrawn: answer.dismissed ? "Dismissed." : "The correction is withdrawn.",
  }[answer.state] ?? (answer.dismissed ? "Dismissed." : "");
}

// An answer with its question, and its correction as the server has it. `show` takes the server's latest word.
function answerCard(answer, {note, inQueue, table, declined}) {
  const isBorrowed = Boolean(answer.answered_by) && answer.correct !== false;
  const status = make("p", {role: "status"});
  const field = (name, title) => make("label", {}, title, make("textarea", {name, rows: 1, dir: "auto"}));
  const send = async verdict => show(await call("page/answers", {id: answer.id, ...verdict}));
  const save = make("button", {className: "primary"}, "Save correction");
  const withdraw = button("Withdraw", () => send({withdraw: true}).then(() => save.focus()));
  const dismiss = button("Dismiss", () => send({dismiss: !answer.dismissed}));
  const form = make("form", {}, field("answer", "The right answer"), field("lesson", "Advice, if any"),
    answer.is_private && make("label", {className: "check"}, make("input", {name: "everyone", type: "checkbox"}),
      " For every caller: the model may then repeat this question to others"),
    make("div", {className: "row"}, save, withdraw, inQueue && dismiss,
      inQueue && isBorrowed && button("It is right", () => send({correct: true, answer: answer.response})),
      !inQueue && button("It is right", () => send({correct: true})),
      !inQueue && button("It is wrong", () => send({correct: false}))),
    make("p", {role: "alert", hidden: true}), status);

  function show(now) {
    const holds = ["in force", "kept"].includes(now.state);
    if (holds && (now.answer !== answer.answer || now.lesson !== answer.lesson)) {
      form.answer.value = now.answer;
      form.lesson.value = now.lesson;
    }
    answer = now;
    withdraw.hidden = !holds;
    dismiss.hidden = holds;
    dismiss.textContent = now.dismissed ? "Put it back" : "Dismiss";
    status.className = holds ? "" : "none";
    const verdict = inQueue || now.correct === null ? "" : now.correct ? "Marked right." : "Marked wrong. It waits under To correct.";
    status.textContent = standing(now) || verdict;
  }

  onSubmit(form, ({everyone, ...values}) => {
    if (!(values.answer + values.lesson).trim()) throw new Error("Give the right answer, or some advice.");
    return send({correct: false, for_everyone: Boolean(everyone), ...values});
  });
  show(answer);
  const card = make("div", {className: "card"}, ...answer.turns.map(turn), text(answer.question, "question"),
    ...pictures(answer.images), text(answer.response, (inQueue && !isBorrowed) || declined ? "response broken" : "response"),
    table,
    isBorrowed && make("small", {}, `From ${answer.answered_by}. `, answer.is_private ?
      "It is private to its caller, and is trained on only if you say that it is right." :
      "The next training learns from it, unless you dismiss or correct it."),
    answer.attempt && make("small", {}, " The declined attempt was:"), answer.attempt && text(answer.attempt, "response broken"),
    note && make("small", {}, note), form);
  return Object.assign(card, {refresh: async () => show(await call(`page/answers/${answer.id}`))});
}

const refreshAnswer = () => byId("answer").firstElementChild?.refresh();

function lessonCard(lesson, ...notes) {
  return make("div", {className: `card lesson ${lesson.lesson.trim() ? "written-lesson" : ""}`},
    make("div", {}, text(lesson.lesson, "advice"), text(lesson.question), text(lesson.response || lesson.answer, "response"),
      make("small", {}, ...notes)),
    Object.assign(button("Open", () => openLesson(lesson.id)), {value: lesson.id}));
}

function rowTable({columns, rows}) {
  const line = (kind, cells) => make("tr", {}, ...cells.map(cell => make(kind, {dir: "auto"}, `${cell ?? "NULL"}`)));
  return make("div", {className: "rows", tabIndex: 0}, make("table", {}, line("th", columns), ...rows.map(row => line("td", row))));
}

const asDataUrl = file => new Promise((done, fail) =>
  Object.assign(new FileReader(), {onload: event => done(event.target.result), onerror: fail}).readAsDataURL(file));

onSubmit(byId("asking"), async ({question, arm}) => {
  // The card of an earlier question would pass for this one's, should this one fail.
  byId("answered-title").textContent = "Answer to the question before";
  const urls = await Promise.all([...byId("asking").images.files].map(asDataUrl));
  const content = [...urls.map(url => ({type: "image_url", image_url: {url}})), {type: "text", text: question}];
  const reply = await call("page/ask", {model: arm, messages: [{role: "user", content}]});
  const note = [
    reply.declined && `Declined, so a caller would not get this. ${reply.refusal}`,
    reply.corrected ? "From a correction." : reply.confidence !== null && `Confidence ${reply.confidence.toFixed(2)}.`,
    reply.is_cut_off ? "Cut off at the token limit." : reply.feedback,
    reply.rows && `${counted(reply.row_count, "row")}${reply.rows.length < reply.row_count ? `; ${reply.rows.length} are shown` : ""}.`,
  ].filter(Boolean).join(" ");
  const shown = {note, table: reply.rows && rowTable(reply), declined: reply.declined};
  byId("answer").replaceChildren(answerCard(await call(`page/answers/${reply.id}`), shown));
  const notes = one => reply.corrected ? [] : [one.similarity === null ? "background" : `similarity ${one.similarity.toFixed(2)}`,
    one.has_advice && !one.lesson && "; its advice was not sent"];
  fill("used", reply.lessons.map(one => lessonCard(one, ...notes(one))),
    state.with_memory.includes(arm) ? "No lesson is near enough." : "This arm answers without the memory.");
  byId("answered-title").textContent = "Answer";
  byId("used-title").textContent = reply.corrected ? "The correction; the model was not asked" : "In the prompt, best first";
  byId("turns").replaceChildren(...reply.sent.map(turn));
  byId("sent").hidden = reply.corrected;
  byId("answered").hidden = false;
});

// Lessons

let start = 0, searches = 0, typing;

const tags = one => [
  one.kind === "written" ? tag("written lesson", "written") : tag(one.kind === "case" ? "plain case" : "practice"),
  one.is_outdated && tag("out of date, not shown"), one.practised && tag(counted(one.practised, "practice problem")),
  one.state && tag(`correction, ${one.state}`), one.is_private && tag("one caller's"), one.pinned && tag("pinned", "pinned"),
];

async function showLessons() {
  byId("saved").textContent = "";
  const search = ++searches, values = formValues(byId("searching"));
  const found = await call(`page/lessons?${new URLSearchParams({...values, start})}`);
  if (search !== searches) return;
  start = found.start;
  const end = start + found.lessons.length;
  const record = one => `${one.status === "active" ? "" : "retired; "}fixed ${one.helpful}, broke ${one.harmful}`;
  fill("list", found.lessons.map(one => lessonCard(one, ...tags(one), record(one))), "No lesson matches.");
  const kinds = `${(found.kinds.written ?? 0).toLocaleString("en")} written, ${counted(found.kinds.case ?? 0, "plain case")}` +
    (found.kinds.practice ? `, ${counted(found.kinds.practice, "practice problem")}` : "");
  const total = found.kinds.practice ? found.total.toLocaleString("en") : counted(found.total, "lesson");
  const order = values.by_meaning && values.words.trim() ? ", nearest first" : "";
  byId("found").textContent = end > start ? `${start + 1} to ${end} of ${total} (${kinds})${order}` : "";
  for (const [id, to] of [["previous", start - found.per_page], ["next", end]]) {
    byId(id).disabled = to < 0 || to >= found.total;
    byId(id).onclick = guarded(() => ((start = to), showLessons()));
  }
}

byId("searching").onsubmit = event => event.preventDefault();
byId("searching").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(guarded(() => ((start = 0), showLessons())), 150);
};

async function openLesson(id) {
  const lesson = await call(`page/lessons/${encodeURIComponent(id)}`);
  const editor = byId("editor"), form = editor.firstElementChild, inUse = lesson.status === "active";
  for (const name of ["question", "answer", "response", "lesson"]) form[name].value = lesson[name];
  form.pinned.checked = lesson.pinned;
  byId("editor-title").textContent = `${lesson.state ? "Correction" : lesson.kind === "practice" ? "Practice" : "Lesson"} ${lesson.id}${inUse ? "" : ", retired"}`;
  byId("editor-images").replaceChildren(...pictures(lesson.images));
  byId("record").replaceChildren(...[["Fixed", lesson.helpful, lesson.fixed], ["Broke", lesson.harmful, lesson.broke]].map(
    ([title, count, questions]) => make("div", {}, make("h3", {}, `${title} ${counted(count, "problem")}`), ...questions.map(one => text(one)))));
  byId("outlook").textContent = lesson.outlook;
  byId("practice").replaceChildren(...(lesson.practised ?
    [make("h3", {}, counted(lesson.practised, "practice problem")), ...lesson.practice.map(one => text(one))] : []));

  // Only what was changed here is sent, so that nothing else can change with it.
  const values = () => ({...formValues(form), pinned: form.pinned.checked}), opened = values();
  const edits = () => Object.entries(values()).filter(([name, value]) => value !== opened[name]);
  const save = async more => {
    await call(`page/lessons/${encodeURIComponent(id)}`, {...Object.fromEntries(edits()), ...more});
    editor.close();
    if (location.hash !== "#lessons") return refreshAnswer();
    await showLessons();
    const {outlook} = lesson.practised ? await call(`page/lessons/${encodeURIComponent(id)}`) : lesson;
    if (outlook !== lesson.outlook) byId("saved").textContent = outlook;
    ([...byId("list").querySelectorAll("button")].find(one => one.value === id) ?? byId("searching").words).focus();
  };
  let isWarned = false;
  form.oninput = () => (isWarned = false);
  byId("close").onclick = editor.oncancel = event => {
    if (isWarned || !edits().length) return editor.close();
    event.preventDefault();
    isWarned = true;
    complain(byId("editor-trouble"), "Your edits are not saved. Close again to drop them.");
  };
  onSubmit(form, () => save({}));
  byId("toggle").textContent = inUse ? "Retire" : "Restore";
  byId("toggle").onclick = guarded(() => save({status: inUse ? "deleted" : "active"}));
  byId("editor-trouble").hidden = true;
  editor.showModal();
}

// The queue

async function showQueue(pages = 1) {
  const queue = await call(`page/queue?pages=${pages}`);
  byId("borrowed").hidden = !queue.totals.fallback;
  for (const name of ["wrong", "wanted", "fallback"]) {
    // Showing more leaves the cards that are there, with whatever has been typed in them.
    const shown = new Map(pages > 1 ? [...byId(name).children].map(card => [card.answerId, card]) : []);
    const card = one => shown.get(one.id) ?? Object.assign(answerCard(one, {note: one.feedback, inQueue: true}), {answerId: one.id});
    fill(name, queue[name].map(card), "None.");
    byId(`${name}-count`).textContent = `(${queue.totals[name].toLocaleString("en")})`;
    Object.assign(byId(`${name}-more`), {hidden: queue[name].length >= queue.totals[name], onclick: guarded(() => showQueue(pages + 1))});
  }
}

// Measuring again

let polling;

function measured({arm, total, before, after, fixed, broken, p_value}) {
  const changed = fixed + broken ? `${fixed} fixed and ${broken} broken${p_value >= 0.05 ? ", which is within noise" : ""}` : "no problem changed";
  return `${arm} got ${before} of ${total} when the run ended, and ${after} when it was last measured: ${changed}.`;
}

async function showMeasurement() {
  const {running, arm, done, total, error, results} = await call("page/measurement");
  clearTimeout(polling);
  if (running) polling = setTimeout(guarded(showMeasurement), 500);
  const lines = running ? [`Measuring ${arm}: ${done} of ${total}`] : [state.not_measurable, error, ...results.map(measured)];
  byId("measured").replaceChildren(...lines.filter(Boolean).map(line => make("p", {}, line)));
  byId("changes").replaceChildren(...results.flatMap(result => result.changes.map(one => make("div", {className: "card"},
    make("b", {className: one.kind}, `${one.kind} in ${result.arm}`), text(one.question),
    make("div", {className: "beside"},
      make("div", {}, make("small", {}, "Before"), text(one.before, "response")),
      make("div", {}, make("small", {}, "After"), text(one.after, "response"))),
    one.lessons[0] && button("Open its first lesson", () => openLesson(one.lessons[0]))))));
}

onSubmit(byId("measuring"), async ({arm}) => {
  await call("page/measurement", {arm});
  await showMeasurement();
});

// Starting, and moving between the jobs

const VIEWS = new Map([["ask", () => (byId("asking").question.focus(), refreshAnswer())], ["lessons", showLessons],
  ["queue", showQueue], ["measure", showMeasurement]]);

async function showView() {
  if (!state) return;
  const current = VIEWS.has(location.hash.slice(1)) ? location.hash.slice(1) : "ask";
  for (const name of VIEWS.keys()) byId(`view-${name}`).hidden = name !== current;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${current}` ? "page" : null;
  await VIEWS.get(current)();
}

async function open() {
  state = await call("page/state");
  const options = arms => arms.map(arm => make("option", {value: arm}, `${arm}: ${state.arms[arm]}`));
  // Looking after the memory is this page's job, so an arm that reads it comes first.
  byId("asking").arm.replaceChildren(...options([...new Set([...state.with_memory, ...Object.keys(state.arms)])]));
  byId("measuring").arm.replaceChildren(...options(state.with_memory));
  byId("measuring").hidden = Boolean(state.not_measurable);
  byId("unsent").hidden = state.sends_advice;
  byId("name").textContent = state.name;
  byId("pictures").hidden = !state.sees;
  byId("unlock").hidden = true;
  if (key) sessionStorage.setItem("key", key);
  await showView();
}

onSubmit(byId("unlock"), given => ((key = given.key.trim()), open()));
addEventListener("hashchange", guarded(showView));
guarded(open)();
