// Stroked paths on a 24 x 24 grid.

export const ICON_PATHS = {
  add: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 8v8M8 12h8",
  back: "M15 5l-7 7 7 7",
  brush: "M20 4l-9.5 9.5M9 13c-3 0-3 3-3 4s-1 2-2.5 2.5C8 21 12 19 11.5 15.5z",
  check: "M5 12.5l4.5 4.5L19 7.5",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  help: "M9 9.3a3 3 0 1 1 4.5 2.6c-1 .6-1.5 1.2-1.5 2.4M12 18v.1",
  landmark: "M12 6a6 6 0 1 0 0 12 6 6 0 0 0 0-12zM12 2v5M12 17v5M2 12h5M17 12h5M12 12v.1",
  merge: "M3 12h6M6.5 9l3 3-3 3M21 12h-6M17.5 9l-3 3 3 3M12 5v14",
  next: "M9 5l7 7-7 7",
  plus: "M12 5v14M5 12h14",
  redo: "M15 5l4.5 4.5L15 14M19 9.5h-9a5 5 0 0 0 0 10h3",
  ruler: "M3 16L16 3l5 5L8 21zM7.5 11.5l2 2M10.5 8.5l2 2M13.5 5.5l2 2",
  select: "M6 3.5l13 8.5-6 1.5-3 6z",
  split: "M9 12H3M6 9l-3 3 3 3M15 12h6M18 9l3 3-3 3M12 4v16",
  train: "M4 4v16h16M8 15l4-5 3 2 5-6",
  undo: "M9 5L4.5 9.5 9 14M5 9.5h9a5 5 0 0 1 0 10h-3",
};
