// The search reads a leading dash as "without this word", and so would never find --holdout.
const searchBox = document.querySelector("[data-md-component=search-query]");
searchBox.addEventListener("input", () => {
  const plain = searchBox.value.replace(/(^|\s)--(?=\w)/g, "$1");
  if (plain !== searchBox.value) searchBox.value = plain;
});
