// The rules for the flame graph's page and for its tests. Undefined names are left to tsc.

module.exports = [
  require("@eslint/js").configs.recommended,
  {
    rules: {
      "no-undef": "off",
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      eqeqeq: "error",
      // Names from a profile must never be read as markup.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
  {
    // The page's scripts share one scope.
    files: ["**/*.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-unused-vars": ["error", { vars: "local" }] },
  },
];
