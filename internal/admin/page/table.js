const maxRows = 25;

// table returns a function that shows rows in a section. A column is {title, text(row), number, tone(row)}.
// Cells are changed in place, so that a selection outlives the next report.
export function table(section, columns) {
  const [element, filter, note] = ['table', 'input', '.note'].map(selector => section.querySelector(selector));
  const heads = element.createTHead().insertRow();
  for (const {title, number} of columns) {
    heads.append(Object.assign(document.createElement('th'), {textContent: title, className: number ? 'number' : ''}));
  }
  const body = element.createTBody();
  let all = [];

  function draw() {
    const wanted = filter?.value.trim().toLowerCase();
    const matches = row => columns.some(column => !column.number && column.text(row).toLowerCase().includes(wanted));
    const matching = wanted ? all.filter(matches) : all;
    const shown = filter ? matching.slice(0, maxRows) : matching;
    while (body.rows.length > shown.length) body.deleteRow(-1);
    shown.forEach((row, r) => {
      const line = body.rows[r] ?? body.insertRow();
      columns.forEach((column, c) => {
        const cell = line.cells[c] ?? line.insertCell(), text = column.text(row);
        if (cell.textContent !== text) cell.textContent = text;
        cell.className = `${column.number ? 'number' : ''} ${column.tone?.(row) ?? ''}`;
      });
    });
    element.hidden = shown.length === 0;
    if (shown.length === 0) note.textContent = all.length ? 'Nothing matches.' : 'None.';
    else note.textContent = shown.length < matching.length ? `The first ${shown.length} of ${matching.length}. Filter to find the others.` : '';
  }

  filter?.addEventListener('input', draw);
  return rows => {
    all = rows;
    draw();
  };
}
