const table = document.getElementById("classes"), search = document.getElementById("search");
const ranked = [...table.tBodies[0].rows], names = new Intl.Collator(undefined, { numeric: true });
let rows = ranked;

function show() {
  const wanted = search.value.trim().toLowerCase(), body = document.createElement("tbody");
  for (const row of rows) if (row.cells[0].textContent.toLowerCase().includes(wanted)) body.append(row);
  table.tBodies[0].replaceWith(body);
}

function sortBy(heading) {
  const column = heading.cellIndex, first = column ? "descending" : "ascending";
  const order = heading.ariaSort === first ? (column ? "ascending" : "descending") : first;
  const sign = order === "ascending" ? 1 : -1, text = (row) => row.cells[column].firstChild?.textContent ?? "";
  const number = new Map(ranked.map((row) => [row, parseFloat(text(row).replaceAll(",", ""))]));
  const blanksLast = (a, b) => isNaN(number.get(a)) - isNaN(number.get(b)) || sign * (number.get(a) - number.get(b));
  // The gap keeps its ranking, in which a class with few rows cannot lead by luck.
  if (heading.id === "gap") rows = sign < 0 ? ranked : [...ranked].reverse();
  else rows = [...ranked].sort(column ? blanksLast : (a, b) => sign * names.compare(text(a), text(b)));
  for (const other of heading.parentElement.cells) other.ariaSort = other === heading ? order : null;
  show();
}

search.addEventListener("input", show);
for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sortBy(heading));
