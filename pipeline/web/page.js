// Runs once, in the drop zone. Gradio provides `element` and `trigger`.
element.addEventListener("change", ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  const say = (text) => (element.querySelector("span").textContent = text);
  const limit = target.parentElement.dataset.limit;
  target.value = "";
  if (file.size > limit * 1e6) return say(`That file is over the limit of ${limit} MB.`);
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => say(`Uploading: ${Math.round((100 * loaded) / total)}%`);
  request.onloadend = () => {
    if (request.status !== 200) return say(request.responseText || "The upload failed.");
    say("Drop another video here, or click to choose one");
    trigger("submit", { token: request.responseText });
  };
  request.open("PUT", "/clip?name=" + encodeURIComponent(file.name));
  request.send(file);
});

document.addEventListener("click", ({ target }) => {
  if (target.dataset.seconds) document.querySelector("video").currentTime = target.dataset.seconds;
});
