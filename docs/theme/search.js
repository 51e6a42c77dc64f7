// The search reads a leading dash as "without this word", and so would never find --holdout.
document.querySelector("[data-md-component=search-query]")?.addEventListener("input", ({ target }) => {
  const plain = target.value.replace(/(^|\s)--(?=\w)/g, "$1");
  if (plain !== target.value) target.value = plain;
});
