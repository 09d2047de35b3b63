// Adds files and directories that are chosen or dropped.

import { sendRequest } from "./api.js";
import { createElement, formatCount, getElement, showDialog, showToast } from "./dom.js";

export function attachUploads(onUploaded) {
  const input = getElement("file-input"), dropTarget = getElement("drop-target");
  getElement("add-scans").onclick = () => input.click();
  input.onchange = () => {
    uploadFiles([...input.files].map((file) => ({ file, name: file.name })), onUploaded);
    input.value = "";
  };
  addEventListener("dragover", (event) => {
    event.preventDefault();
    dropTarget.hidden = !event.dataTransfer.types.includes("Files");
  });
  dropTarget.ondragleave = () => (dropTarget.hidden = true);
  addEventListener("drop", async (event) => {
    event.preventDefault();
    dropTarget.hidden = true;
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    const lists = await Promise.all(items.map(([entry, file]) => (entry ? listFiles(entry) : { file, name: file.name })));
    uploadFiles(lists.flat(), onUploaded);
  });
}

async function listFiles(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [{ file: await new Promise((resolve, reject) => entry.file(resolve, reject)), name: entry.fullPath.slice(1) }];
  const reader = entry.createReader(), files = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    for (const child of batch) files.push(...(await listFiles(child)));
  }
  return files;
}

async function uploadFiles(files, onUploaded) {
  const errors = [];
  for (const [index, { file, name }] of files.entries()) {
    showToast(`Adding ${name} (${index + 1} of ${files.length})…`);
    await sendRequest(`scans?filename=${encodeURIComponent(name)}`, { method: "POST", body: file }).catch(({ message }) => {
      errors.push(message.includes(name) ? message : `${name}: ${message}`);
    });
    onUploaded();
  }
  if (files.length) showToast(`Added ${formatCount(files.length - errors.length, "file")}`);
  if (errors.length) showDialog(`${formatCount(errors.length, "file")} not added`, errors.map((message) => createElement("p.note.error", {}, message)));
}
