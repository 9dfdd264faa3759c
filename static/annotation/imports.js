// Reject an oversized file before it is sent, and show a status while the form is submitting.

const form = document.getElementById("upload");
const input = form.querySelector("input[type=file]");

input.addEventListener("change", () => {
  const isTooLarge = input.files[0]?.size > Number(input.dataset.maxBytes);
  input.setCustomValidity(isTooLarge ? input.dataset.tooLargeMessage : "");
  input.reportValidity();
});

form.addEventListener("submit", () => {
  form.querySelector("output").value = "Uploading…";
  form.querySelector("button").disabled = true;
});
addEventListener("pageshow", (event) => event.persisted && location.reload());
