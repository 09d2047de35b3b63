// The case list. Rows are created as they are scrolled to, and redrawn only if their case has changed.

import { fetchJson } from "./api.js";
import { capitalise, createElement, createToggle, getElement, replaceContent, setButtonText, showMessage } from "./dom.js";
import { showTableDialog, showTrainingDialog } from "./list_dialogs.js";
import { createStatusBadge, isPending } from "./status.js";
import { createThumbnail } from "./thumbnails.js";
import { attachUploads } from "./uploads.js";

const PAGE_ROW_COUNT = 30;
const FILTERS = {
  All: () => true,
  "To review": ({ status, has_draft: hasDraft }) => hasDraft || status === "review" || status === "no teeth found",
  Predicted: ({ status }) => status === "ok",
  Accepted: ({ status }) => status === "accepted",
  Failed: ({ status }) => status === "failed",
};

const normaliseText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

export class ListScreen {
  #listing = null;
  #filterName = "All";
  #rowCount = PAGE_ROW_COUNT;
  #rows = new Map(); // by the case's JSON
  #matches = [];

  constructor() {
    getElement("search").oninput = () => this.#restartList();
    getElement("open-training").onclick = () => this.#listing && showTrainingDialog(this.#listing);
    getElement("export-tables").onclick = showTableDialog;
    attachUploads(() => this.refresh());
    new IntersectionObserver((entries) => {
      if (!entries.at(-1).isIntersecting || this.#rowCount >= this.#matches.length) return;
      this.#rowCount += PAGE_ROW_COUNT;
      this.#render();
    }, { root: getElement("list-scroller"), rootMargin: "600px" }).observe(getElement("list-end"));
  }

  // The list is not refreshed while a case is open, so this follows the order that the user last saw.
  findNextCase(caseId) {
    const later = this.#matches.slice(this.#matches.findIndex(({ id }) => id === caseId) + 1);
    return later.find(({ scans }) => scans.some(({ status }) => status !== "failed"))?.id;
  }

  async refresh() {
    try {
      const listing = await fetchJson(`cases?known_version=${this.#listing?.version ?? ""}`);
      if (!listing) return;
      this.#listing = listing;
      for (const item of listing.cases) {
        item.searchText = normaliseText([item.name, ...item.scans.flatMap(({ name, reasons }) => [name, ...reasons])].join("\n"));
      }
      this.#render();
    } catch (error) {
      if (!this.#listing) showMessage(getElement("list-message"), "The cases cannot be listed", error.message);
    }
  }

  #restartList() {
    this.#rowCount = PAGE_ROW_COUNT;
    getElement("list-scroller").scrollTop = 0;
    if (this.#listing) this.#render();
  }

  #render() {
    const { cases, directory, accepted_count: acceptedCount } = this.#listing;
    const words = normaliseText(getElement("search").value).split(/\s+/);
    const found = cases.filter(({ searchText }) => words.every((word) => searchText.includes(word)));
    const filterCases = (name) => found.filter(({ scans }) => scans.some(FILTERS[name]));
    this.#matches = filterCases(this.#filterName);

    Object.assign(getElement("directory"), { textContent: directory, title: directory });
    setButtonText(getElement("open-training"), `Train · ${acceptedCount.toLocaleString("en")} accepted`);
    getElement("export-tables").disabled = !cases.length;
    replaceContent(getElement("status-filter"), Object.keys(FILTERS).map((name) =>
      createToggle([name, createElement("span.count", {}, filterCases(name).length.toLocaleString("en"))], name === this.#filterName, () => {
        this.#filterName = name;
        this.#restartList();
      })));
    renderProgress(cases.flatMap(({ scans }) => scans));

    this.#rows = new Map(this.#matches.slice(0, this.#rowCount).map((item) => {
      const key = JSON.stringify(item);
      return [key, this.#rows.get(key) ?? createRow(item)];
    }));
    const container = getElement("cases"), rows = [...this.#rows.values()];
    // Rows that stay in position are not detached, which would cancel a click on them.
    rows.forEach((row, index) => container.children[index] === row || container.insertBefore(row, container.children[index] ?? null));
    while (container.childElementCount > rows.length) container.lastChild.remove();

    const message = getElement("list-message");
    if (!cases.length) showMessage(message, "No scans yet", "Drop scans here, or copy them into the served directory.", "STL, OBJ, PLY and the other usual formats are segmented as they arrive. Nothing leaves this computer.");
    else showMessage(message, rows.length ? "" : "No matching cases", "Change the search or the filter.");
  }
}

function renderProgress(scans) {
  const progress = getElement("progress"), finishedCount = scans.filter((scan) => !isPending(scan)).length;
  progress.hidden = finishedCount === scans.length;
  progress.firstChild.textContent = `Segmented ${finishedCount.toLocaleString("en")} of ${scans.length.toLocaleString("en")} scans`;
  Object.assign(progress.lastChild, { max: scans.length || 1, value: finishedCount });
}

function createRow({ id, name, scans }) {
  const createScan = (scan) => {
    const title = scan.jaw ? `${capitalise(scan.jaw)} jaw, ${scan.tooth_count} teeth` : "";
    const reasons = scan.reasons.map(capitalise).join(". ");
    return createElement("div.scan", {}, createThumbnail(scan), createElement("div", {},
      createElement("div.scan-title", {}, createStatusBadge(scan), title),
      createElement("div.muted.truncated", { title: scan.name }, scan.name),
      createElement(`div.reasons.${scan.status === "failed" ? "error" : ""}`, { title: reasons }, reasons)));
  };
  const sortedScans = scans.toSorted((a, b) => (b.jaw === "upper") - (a.jaw === "upper"));
  return createElement("a.case", { href: `#case/${id}` }, createElement("b", {}, name), sortedScans.map(createScan));
}
