"use strict";
const byId = (id) => document.getElementById(id);
const percent = (chance) => (chance < 0.001 ? "under 0.1%" : `${(100 * chance).toFixed(1)}%`);
const words = (name) => String(name).replaceAll("_", " ");
const WANTED = {
  dermoscopy: "A dermoscopy image of one spot. This model did not learn from ordinary phone photos.",
  phone: "A close, sharp phone photo of one spot, in even light.",
};
const form = byId("form");
let isSkin = false;
let edition = 0; // counts changes to the form, so that a late answer to an old question is dropped

async function call(path, file) {
  const token = byId("token").value;
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, file ? { method: "POST", body: file, headers } : { headers });
  if (response.ok) return response;
  byId("unlock").hidden = response.status !== 401;
  const { detail } = await response.json();
  throw new Error(Array.isArray(detail) ? detail.map((fault) => `${fault.loc.at(-1)}: ${fault.msg}`).join(" ") : detail);
}

async function attempt(work, button) {
  byId("error").hidden = true;
  const label = button?.textContent;
  if (button) Object.assign(button, { disabled: true, textContent: "Working…" });
  try {
    await work();
  } catch (error) {
    Object.assign(byId("error"), { textContent: error.message, hidden: false });
    byId("error").scrollIntoView();
  } finally {
    if (button) Object.assign(button, { disabled: false, textContent: label });
  }
}

function sendPhoto(path) {
  const metadata = [...new FormData(form)].filter(([, value]) => isSkin && value !== "");
  return call(`${path}?${new URLSearchParams(metadata)}`, byId("photo").files[0]);
}

async function start() {
  const model = await (await call("/api/model")).json();
  isSkin = "photo_kind" in model;
  Object.assign(byId("demo"), { textContent: `This is a ${model.note}.`, hidden: !model.note });
  for (const step of document.querySelectorAll(".skin")) step.hidden = !isSkin;
  if (isSkin) {
    byId("title").textContent = "Check a skin spot";
    byId("last-step").textContent = "3. The spot";
    byId("wanted").textContent = WANTED[model.photo_kind];
    form.sex.append(...model.sexes.map((sex) => new Option(sex)));
    form.site.append(...model.sites.map((site) => new Option(site)));
  }
  byId("unlock").hidden = true;
  form.hidden = false;
}

async function readTone() {
  const [portrait] = byId("portrait").files;
  if (!portrait) return;
  const tone = await (await call("/api/skin-tone", portrait)).json();
  form.skin_type.value = tone.skin_type;
  byId("tone").textContent = tone.skin_type
    ? `The portrait suggests type ${tone.skin_type}. Light changes this, so check it.`
    : "No skin tone could be read from this portrait. Choose one, or leave it unknown.";
}

function skinResult(answer) {
  if (!answer.risk) return { headline: "No verdict", advice: answer.advice, rows: [] };
  return {
    headline: answer.risk === "not ruled out" ? "Risk not ruled out" : `Risk: ${answer.risk}`,
    advice: answer.advice,
    chance: `Melanoma probability: ${percent(answer.melanoma_probability)}, among lesions of which ` +
      `${percent(answer.validation_prevalence)} are melanoma. The likeliest diagnoses:`,
    rows: answer.diagnoses.map(({ name, probability }) => [words(name), percent(probability)]),
  };
}

function plainResult(row) {
  const chances = Object.entries(row).filter(([name]) => name.startsWith("p_")).sort((a, b) => b[1] - a[1]);
  return {
    headline: `Prediction: ${words(row.prediction)}`,
    rows: chances.slice(0, 5).map(([name, chance]) => [words(name.slice(2)), percent(chance)]),
  };
}

function boxResult({ prediction, boxes }) {
  const place = (box) => `x ${Math.round(box.xmin)} to ${Math.round(box.xmax)}, y ${Math.round(box.ymin)} to ${Math.round(box.ymax)}`;
  return {
    headline: `Found: ${words(prediction).replaceAll("|", ", ")}`,
    rows: boxes.filter((box) => box.flag).map((box) => [words(box.prediction), percent(box.confidence), place(box)]),
  };
}

async function check() {
  const asked = edition;
  const answer = await (await sendPhoto(isSkin ? "/api/assess" : "/api/predict")).json();
  if (asked !== edition) return;
  const inWords = isSkin ? skinResult : answer.boxes ? boxResult : plainResult;
  const { headline, advice = "", chance = "", rows } = inWords(answer);
  byId("headline").textContent = headline;
  byId("advice").textContent = advice;
  byId("chance").textContent = chance;
  byId("details").replaceChildren();
  for (const cells of rows) {
    const row = byId("details").insertRow();
    for (const cell of cells) row.insertCell().textContent = cell;
  }
  const demo = answer.note ? `This is a ${answer.note}. ` : "";
  byId("result-note").textContent = demo + (answer.disclaimer ?? "This is research software and no diagnosis.");
  byId("result").dataset.risk = answer.risk ?? "";
  byId("explain").hidden = !rows.length || Boolean(answer.boxes);
  byId("explanation").hidden = true;
  byId("result").hidden = false;
  byId("result").scrollIntoView();
}

async function explain() {
  const asked = edition;
  const picture = await (await sendPhoto("/api/explain")).blob();
  if (asked !== edition) return;
  URL.revokeObjectURL(byId("explanation").src);
  Object.assign(byId("explanation"), { src: URL.createObjectURL(picture), hidden: false });
}

function onSubmit(element, work, button) {
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(work, button);
  });
}

form.addEventListener("input", () => {
  edition += 1;
  byId("result").hidden = true;
});
onSubmit(form, check, byId("check"));
onSubmit(byId("unlock"), start);
byId("portrait").addEventListener("change", () => attempt(readTone));
byId("explain").addEventListener("click", () => attempt(explain, byId("explain")));
attempt(start);
