// Light or dark, as the page around the widget has it.

export function followTheme(root, store) {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  const update = () => {
    const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
    const byHost = jpThemeLight ? jpThemeLight === "false" : vscodeThemeKind && !vscodeThemeKind.includes("light");
    root.classList.toggle("ma-dark", byHost ?? preference.matches);
  };
  const observer = new MutationObserver(update);
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light", "data-vscode-theme-kind"] });
  preference.addEventListener("change", update);
  store.onClose(() => (observer.disconnect(), preference.removeEventListener("change", update)));
  update();
}
