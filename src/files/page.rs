//! Web pages that hold their own data.
//!
//! A report is one HTML file that needs no network. Its script draws it from a JSON value, and gets the few functions that
//! all pages share from here.

/// Writes a number as [`significant`](crate::figures::significant) does.
const SHARED_SCRIPT: &str = "function significant(number, digits) {
  const rounded = Number(number.toPrecision(digits)), size = Math.abs(rounded);
  return size === 0 || (size >= 1e-4 && size < 1e7) ? String(rounded) : rounded.toExponential();
}";

/// The script with which the pages of a run, a study and a series draw.
pub const CHARTS: &str = include_str!("../pages/charts.js");

/// A page that is empty but for what its `script` draws of the `data`.
pub fn chart_page(title: &str, script: &str, data: &serde_json::Value) -> String {
    let page = include_str!("../pages/charts.html").replace("TITLE", title);
    fill_page(&page.replace("\"SCRIPTS\";", &[CHARTS, script].concat()), data)
}

/// A web page with `data` in place of its `"DATA"`, and the shared functions in place of its `"SHARED";`.
pub fn fill_page(page: &str, data: &serde_json::Value) -> String {
    // No name can then end the script that holds it.
    page.replace("\"SHARED\";", SHARED_SCRIPT).replace("\"DATA\"", &data.to_string().replace('<', "\\u003c"))
}
