// Select-all checkboxes and copy buttons for invitation links. The pages also work without this script.

for (const selectAll of document.querySelectorAll("[data-select-all]")) {
  selectAll.hidden = false;
  selectAll.addEventListener("change", () => {
    const checkboxes = selectAll.form.querySelectorAll("[name=chosen]:not([data-select-singly])");
    for (const checkbox of checkboxes) checkbox.checked = selectAll.checked;
  });
}

const links = [...document.querySelectorAll("[data-email]")];
for (const link of links) link.addEventListener("focus", () => link.select());

// `navigator.clipboard` exists only in secure contexts: HTTPS and localhost.
for (const button of navigator.clipboard ? document.querySelectorAll("[data-copy]") : []) {
  const label = button.textContent;
  button.hidden = false;
  button.addEventListener("click", async () => {
    const table = links.map((link) => `${link.dataset.email}\t${link.value}`).join("\n");
    await navigator.clipboard.writeText(button.dataset.copy === "all" ? table : button.previousElementSibling.value);
    button.textContent = document.getElementById("copied").textContent = "Copied";
    setTimeout(() => (button.textContent = label), 2000);
  });
}
