import { setUpCharts } from "./charts.js";
import { setUpControls } from "./controls.js";
import { run } from "./data.js";
import { rows, setUpTable } from "./table.js";

document.body.classList.add("has-script");
setUpControls();
if (rows.length > 0) setUpTable();
if (run && rows.length > 0) {
  setUpCharts(
    run,
    rows.map(({ roleId, role, shape, source }) => ({
      role: roleId,
      roleName: role,
      shape,
      source,
    })),
  );
}
