// Compiles each shader on the page, and logs its errors and the number of those that have none.
const adapter = await navigator.gpu.requestAdapter();
if (!adapter) throw new Error("this browser has no WebGPU adapter");
const requiredFeatures = /** @type {GPUFeatureName[]} */ ([...adapter.features]);
const device = await adapter.requestDevice({ requiredFeatures });
let valid = 0;
for (const { id, textContent } of document.querySelectorAll("[type=wgsl]")) {
  const { messages } = await device.createShaderModule({ code: textContent ?? "" }).getCompilationInfo();
  const errors = messages.filter(({ type }) => type === "error");
  errors.forEach(({ lineNum, message }) => console.log(`invalid: ${id}:${lineNum}: ${message}`));
  valid += Number(errors.length === 0);
}
console.log(`verdict: ${valid} valid`);
window.close();
