const body = document.querySelector("#people tbody");
const rows = [...body.rows];
const search = document.querySelector("#search");

search.addEventListener("input", () => {
  const wanted = search.value.trim().toLowerCase();
  for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
  document.querySelector("#shown").textContent = rows.filter((row) => !row.hidden).length;
});

const heads = [...document.querySelectorAll("#people th")];
heads.forEach((head, column) => {
  head.querySelector("button")?.addEventListener("click", () => {
    const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of heads) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const key = (row) => row.cells[column].dataset.key ?? row.cells[column].textContent;
    rows.sort((a, b) => sign * key(a).localeCompare(key(b), undefined, { numeric: true }));
    body.append(...rows);
  });
});
