// A link to a collapsed section expands it.
function openSection(hash) {
  document.getElementById(hash.slice(1))?.querySelector("details.section")?.setAttribute("open", "");
}
openSection(location.hash);
addEventListener("hashchange", () => openSection(location.hash));
document.querySelector("nav").addEventListener("click", ({ target }) => openSection(target.hash ?? ""));

// Expand every <details> element for printing, and restore it afterwards.
addEventListener("beforeprint", () => {
  const collapsedElements = document.querySelectorAll("details:not([open])");
  for (const details of collapsedElements) details.open = true;
  addEventListener("afterprint", () => collapsedElements.forEach((details) => (details.open = false)), { once: true });
});
