// Switches between the case list and the editor, by the URL's fragment, and keeps the visible one current.

import { waitFor } from "./api.js";
import { closeDialog, createIcon, getElement } from "./dom.js";
import { EditorScreen } from "./editor_screen.js";
import { ListScreen } from "./list_screen.js";
import { attachShortcuts, showHelp } from "./shortcuts.js";

const POLL_INTERVAL_MS = 1500;

const listScreen = new ListScreen();
export const editorScreen = new EditorScreen((caseId) => listScreen.findNextCase(caseId));
const getCaseId = () => location.hash.match(/^#case\/(\w+)$/)?.[1];

function showScreen() {
  const caseId = getCaseId();
  closeDialog();
  getElement("list-screen").hidden = Boolean(caseId);
  getElement("editor-screen").hidden = !caseId;
  if (caseId) return editorScreen.open(caseId);
  editorScreen.close();
  listScreen.refresh();
}

async function pollServer() {
  while (true) {
    await waitFor(POLL_INTERVAL_MS);
    if (document.hidden) continue;
    if (!getCaseId()) await listScreen.refresh();
    else if (editorScreen.isReady && !editorScreen.editor.isSaving) await editorScreen.editor.synchronise();
  }
}

for (const element of document.querySelectorAll("[data-icon]")) element.prepend(createIcon(element.dataset.icon));
for (const button of document.querySelectorAll(".open-help")) button.onclick = showHelp;
attachShortcuts(editorScreen);
addEventListener("hashchange", showScreen);
if (getCaseId()) listScreen.refresh(); // for the order of "Next"
showScreen();
pollServer();
