// Re-exports the helpers and components that views use. A view is the default export of
// views/NAME.js. Its props are `rest` (the decoded path after /NAME/) and `query`.
export * from "./lib/ui.js";
export * from "./lib/router.js";
export * from "./lib/api.js";
export * from "./lib/drafts.js";
export * from "./lib/format.js";
export * from "./lib/labels.js";
export * from "./parts/icon.js";
export * from "./parts/basics.js";
export * from "./parts/breakdown.js";
export * from "./parts/dialog.js";
export * from "./parts/pager.js";
export * from "./parts/window.js";
