// Bundled with the chart library, which provides vegaEmbed.
const config = JSON.parse(document.body.dataset.theme);
config.font = getComputedStyle(document.body).fontFamily;

for (const place of document.querySelectorAll(".chart")) {
  // A legend's columns are chosen for a wide picture.
  const columns = Math.floor(place.clientWidth / 180);
  const spec = JSON.parse(place.dataset.spec, (key, value) =>
    key === "columns" ? Math.min(value, columns) : value,
  );
  const autosize = { type: "fit-x", contains: "padding" };
  vegaEmbed(place, { ...spec, width: "container", autosize }, { config, actions: false, renderer: "svg" });
}
