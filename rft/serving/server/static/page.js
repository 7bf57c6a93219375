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

async function call(route, body) {
  const key = sessionStorage.getItem("key");
  const headers = {"Content-Type": "application/json", ...(key && {Authorization: `Bearer ${key}`})};
  const reply = await fetch(route, {method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body)});
  const content = await reply.json();
  if (reply.status === 401) {
    byId("unlock").hidden = false;
    byId("unlock").key.focus();
    throw new Error(key ? "That is not the key." : "Give the key that the server was started with.");
  }
  if (!reply.ok) throw new Error(content.error.message);
  return content;
}

function guarded(act) {
  return async event => {
    const trouble = byId(byId("editor").open ? "editor-trouble" : "trouble");
    trouble.hidden = true;
    try {
      await act(event);
    } catch (error) {
      Object.assign(trouble, {textContent: error.message, hidden: false}).scrollIntoView({block: "nearest"});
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

function correctionForm(id, route, canJudge) {
  const status = make("p", {role: "status"});
  const field = (name, title) => make("label", {}, title, make("textarea", {name, rows: 1, dir: "auto"}));
  const send = async verdict => {
    const saved = await call(route, {id, ...verdict});
    const effect = saved.applies_to.length ? `It holds at once for ${saved.applies_to.join(" and ")}.` : "";
    status.textContent = `Saved. ${effect}`;
  };
  const form = make("form", {}, field("answer", "The right answer"), field("lesson", "Advice, if any"),
    make("div", {className: "row"}, make("button", {className: "primary"}, "Save correction"),
      canJudge && button("It is right", () => send({correct: true})),
      canJudge && button("It is wrong", () => send({correct: false}))),
    status);
  return onSubmit(form, values => {
    if (!(values.answer + values.lesson).trim()) throw new Error("Give the right answer, or some advice.");
    return send({correct: false, ...values});
  });
}

function lessonCard(lesson, note) {
  return make("div", {className: "card lesson"},
    make("div", {}, text(lesson.question), text(lesson.response || lesson.answer, "response"), text(lesson.lesson),
      make("small", {}, note)),
    Object.assign(button("Open", () => openLesson(lesson.id)), {value: lesson.id}));
}

const asDataUrl = file => new Promise((done, fail) =>
  Object.assign(new FileReader(), {onload: event => done(event.target.result), onerror: fail}).readAsDataURL(file));

onSubmit(byId("asking"), async ({question, arm}) => {
  const urls = await Promise.all([...byId("asking").images.files].map(asDataUrl));
  const content = [...urls.map(url => ({type: "image_url", image_url: {url}})), {type: "text", text: question}];
  const reply = await call("v1/chat/completions", {model: arm, messages: [{role: "user", content}]});
  const [{message, finish_reason: finish}] = reply.choices;
  const note = reply.corrected ? "From your correction." : finish === "length" && "Cut off at the token limit.";
  byId("answer").replaceChildren(make("div", {className: "card"}, text(message.content, "response"),
    note && make("small", {}, note), correctionForm(reply.id, "v1/feedback", true)));
  const likeness = one => (one.similarity === null ? "background" : `similarity ${one.similarity.toFixed(2)}`);
  fill("used", reply.lessons.map(one => lessonCard(one, likeness(one))),
    state.with_memory.includes(arm) ? "No lesson is near enough." : "This arm answers without the memory.");
  byId("answered").hidden = false;
});

// Lessons

let start = 0, searches = 0, typing;

async function showLessons() {
  const search = ++searches;
  const found = await call(`page/lessons?${new URLSearchParams({...formValues(byId("searching")), start})}`);
  if (search !== searches) return;
  const end = start + found.lessons.length;
  const record = one => `${one.status === "active" ? "" : "retired; "}fixed ${one.helpful}, broke ${one.harmful}`;
  fill("list", found.lessons.map(one => lessonCard(one, record(one))), "No lesson matches.");
  byId("found").textContent = end > start ? `${start + 1} to ${end} of ${counted(found.total, "lesson")}` : "";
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
  const shown = {question: lesson.question, answer: lesson.answer, lesson: lesson.lesson,
    response: lesson.response === lesson.answer ? "" : lesson.response};
  for (const [name, value] of Object.entries(shown)) form[name].value = value;
  form.pinned.checked = lesson.pinned;
  byId("editor-title").textContent = `Lesson ${lesson.id}${inUse ? "" : ", retired"}`;
  byId("editor-images").replaceChildren(...lesson.images.map(src => make("img", {src, alt: "The question's image"})));
  byId("record").replaceChildren(...[["Fixed", lesson.fixed], ["Broke", lesson.broke]].map(([title, questions]) =>
    make("div", {}, make("h3", {}, `${title} ${counted(questions.length, "problem")}`), ...questions.map(one => text(one)))));

  const save = async changes => {
    await call(`page/lessons/${encodeURIComponent(id)}`, changes);
    editor.close();
    if (location.hash !== "#lessons") return;
    await showLessons();
    ([...byId("list").querySelectorAll("button")].find(one => one.value === id) ?? byId("searching").words).focus();
  };
  // Only what changed, since a new answer drops an old response that was left as it is.
  onSubmit(form, values => save({pinned: form.pinned.checked,
    ...Object.fromEntries(Object.keys(shown).filter(name => values[name] !== shown[name]).map(name => [name, values[name]]))}));
  byId("toggle").textContent = inUse ? "Retire" : "Restore";
  byId("toggle").onclick = guarded(() => save({status: inUse ? "deleted" : "active"}));
  byId("editor-trouble").hidden = true;
  editor.showModal();
}

byId("close").onclick = () => byId("editor").close();

// The queue

async function showQueue() {
  const queue = await call("page/queue");
  const card = route => one => make("div", {className: "card"}, text(one.question), text(one.response, "response broken"),
    one.feedback && make("small", {}, one.feedback), correctionForm(one.id, route, false));
  fill("wrong", queue.wrong.map(card("v1/feedback")), "None.");
  fill("wanted", queue.wanted.map(card("page/problems")), "None.");
}

// Measuring again

let polling;

async function showMeasurement() {
  const {running, arm, done, total, error, result} = await call("page/measurement");
  clearTimeout(polling);
  if (running) polling = setTimeout(guarded(showMeasurement), 500);
  const noise = result && result.p_value >= 0.05 && result.fixed + result.broken ? ", which is within noise" : "";
  byId("measured").textContent = running ? `Measuring ${arm}: ${done} of ${total}` : !result ? error :
    `${arm} got ${result.before} of ${total} when the run ended, and now gets ${result.after}: ` +
    `${result.fixed} fixed and ${result.broken} broken${noise}.`;
  byId("changes").replaceChildren(...(result?.changes ?? []).map(one => make("div", {className: "card"},
    make("b", {className: one.kind}, one.kind), text(one.question),
    make("div", {className: "beside"},
      make("div", {}, make("small", {}, "Before"), text(one.before, "response")),
      make("div", {}, make("small", {}, "After"), text(one.after, "response"))),
    one.lessons[0] && button("Open its first lesson", () => openLesson(one.lessons[0])))));
}

onSubmit(byId("measuring"), async ({arm}) => {
  if (!arm) throw new Error("Only a run's arms with the memory can be measured. An export has no held-out problems.");
  await call("page/measurement", {arm});
  await showMeasurement();
});

// Starting, and moving between the jobs

const VIEWS = new Map([["ask", () => byId("asking").question.focus()], ["lessons", showLessons],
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
  byId("measuring").arm.replaceChildren(...options(state.measurable));
  byId("name").textContent = state.name;
  byId("pictures").hidden = !state.sees;
  byId("unlock").hidden = true;
  await showView();
}

onSubmit(byId("unlock"), ({key}) => (sessionStorage.setItem("key", key.trim()), open()));
addEventListener("hashchange", guarded(showView));
guarded(open)();
