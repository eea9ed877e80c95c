import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["examples/web/page/*.js"], languageOptions: { globals: globals.browser } },
  // Some of their functions run in the page.
  { files: ["tests/web/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
