// Draws surfaces with WebGL 2. Each face's label is a texel, so an edit uploads no geometry.

import { transformPoint } from "./arrays.js";

const TEXTURE_WIDTH = 4096;
const DEPTH_RANGE_MM = 500;

const VERTEX_SHADER = `#version 300 es
uniform mat4 rotation;
uniform vec3 target, scale;
uniform sampler2D palette, labels, braces, overlay;
uniform int selectedLabel, hiddenLabel;
uniform bool hasOverlay;
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
out vec3 viewNormal;
flat out vec3 colour;
void main() {
  int face = gl_VertexID / 3;
  ivec2 texel = ivec2(face % ${TEXTURE_WIDTH}, face / ${TEXTURE_WIDTH});
  int label = int(texelFetch(labels, texel, 0).r * 255.0 + 0.5);
  colour = texelFetch(palette, ivec2(label, 0), 0).rgb;
  if (hasOverlay && label != 0) {
    vec4 overlayColour = texelFetch(overlay, texel, 0);
    colour = mix(vec3(0.93, 0.92, 0.87), overlayColour.rgb, overlayColour.a);
  } else if (selectedLabel > 0 && label != 0) {
    colour = label == selectedLabel ? 1.25 * colour : mix(colour, vec3(0.85), 0.45);
  }
  if (texelFetch(braces, texel, 0).r > 0.0) colour = vec3(0.3, 0.34, 0.42);
  viewNormal = mat3(rotation) * normal;
  gl_Position = label == hiddenLabel ? vec4(2, 2, 2, 1) : vec4((mat3(rotation) * position - target) * scale, 1);
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec3 viewNormal;
flat in vec3 colour;
out vec4 pixel;
void main() {
  vec3 normal = normalize(gl_FrontFacing ? viewNormal : -viewNormal), light = vec3(-0.36, 0.48, 0.8);
  float diffuse = 0.3 + 0.5 * max(dot(normal, light), 0.0) + 0.22 * normal.z;
  float specular = 0.14 * pow(max(dot(normal, normalize(light + vec3(0, 0, 1))), 0.0), 30.0);
  pixel = vec4(colour * diffuse + specular, 1);
}`;

const TEXTURE_NAMES = ["palette", "labels", "braces", "overlay"];

export class Renderer {
  #resources = new Map();

  constructor(canvas, onRestored) {
    this.gl = canvas.getContext("webgl2");
    if (!this.gl) throw new Error("The 3D view needs WebGL 2, which this browser does not offer.");
    this.#initialise();
    canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    canvas.addEventListener("webglcontextrestored", () => {
      this.#initialise();
      onRestored();
    });
  }

  #initialise() {
    const { gl } = this;
    this.#resources.clear();
    this.program = gl.createProgram();
    for (const [type, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.enable(gl.DEPTH_TEST);
    gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
    this.locations = {};
    TEXTURE_NAMES.forEach((name, unit) => gl.uniform1i(this.#getLocation(name), unit));
  }

  #getLocation(name) {
    return (this.locations[name] ??= this.gl.getUniformLocation(this.program, name));
  }

  draw(surfaces, camera, { selection, hiddenLabel }) {
    const { gl } = this, { clientWidth, clientHeight } = gl.canvas;
    const width = Math.round(clientWidth * devicePixelRatio), height = Math.round(clientHeight * devicePixelRatio);
    if (gl.canvas.width !== width || gl.canvas.height !== height) Object.assign(gl.canvas, { width, height });
    gl.viewport(0, 0, width, height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.uniformMatrix4fv(this.#getLocation("rotation"), false, camera.rotation.toFloat32Array());
    gl.uniform3fv(this.#getLocation("target"), transformPoint(camera.rotation, camera.target));
    const scale = 2 * camera.pixelsPerMm;
    gl.uniform3f(this.#getLocation("scale"), scale / clientWidth, scale / clientHeight, -1 / DEPTH_RANGE_MM);
    gl.uniform1i(this.#getLocation("hiddenLabel"), hiddenLabel ?? -1);
    for (const surface of this.#resources.keys()) if (!surfaces.includes(surface)) this.#release(surface);
    for (const surface of surfaces.filter(({ isVisible }) => isVisible)) {
      this.#bind(surface);
      gl.uniform1i(this.#getLocation("selectedLabel"), selection?.surface === surface ? selection.fdi : 0);
      gl.uniform1i(this.#getLocation("hasOverlay"), Boolean(surface.overlayColours));
      gl.drawArrays(gl.TRIANGLES, 0, surface.faces.length);
    }
  }

  #bind(surface) {
    const { gl } = this;
    if (!this.#resources.has(surface)) {
      const buffers = [gl.createBuffer(), gl.createBuffer()], textures = TEXTURE_NAMES.map(() => gl.createTexture());
      this.#resources.set(surface, { buffers, textures });
    }
    const resources = this.#resources.get(surface), { geometryRevision, colourRevision } = surface;
    [surface.vertices, surface.vertexNormals].forEach((vectors, location) => {
      gl.bindBuffer(gl.ARRAY_BUFFER, resources.buffers[location]);
      if (resources.geometryRevision !== geometryRevision) gl.bufferData(gl.ARRAY_BUFFER, gatherCorners(vectors, surface.faces), gl.STATIC_DRAW);
      gl.enableVertexAttribArray(location);
      gl.vertexAttribPointer(location, 3, gl.FLOAT, false, 0, 0);
    });
    const contents = [
      [surface.palette, gl.RGB8, gl.RGB, 3],
      [surface.labels, gl.R8, gl.RED, 1],
      [surface.braces, gl.R8, gl.RED, 1],
      [surface.overlayColours ?? [0, 0, 0, 0], gl.RGBA8, gl.RGBA, 4],
    ];
    contents.forEach(([values, internalFormat, format, channelCount], unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, resources.textures[unit]);
      if (resources.colourRevision === colourRevision) return;
      const rowCount = Math.ceil(values.length / channelCount / TEXTURE_WIDTH);
      const texels = new Uint8Array(rowCount * TEXTURE_WIDTH * channelCount);
      texels.set(values);
      gl.texImage2D(gl.TEXTURE_2D, 0, internalFormat, TEXTURE_WIDTH, rowCount, 0, format, gl.UNSIGNED_BYTE, texels);
      gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    });
    Object.assign(resources, { geometryRevision, colourRevision });
  }

  #release(surface) {
    const { buffers, textures } = this.#resources.get(surface);
    buffers.forEach((buffer) => this.gl.deleteBuffer(buffer));
    textures.forEach((texture) => this.gl.deleteTexture(texture));
    this.#resources.delete(surface);
  }
}

// Vertices are duplicated for each face, so that colours are not interpolated across label borders.
function gatherCorners(vectors, faces) {
  const corners = new Float32Array(3 * faces.length);
  for (let corner = 0; corner < faces.length; corner++) {
    const offset = 3 * faces[corner];
    corners[3 * corner] = vectors[offset];
    corners[3 * corner + 1] = vectors[offset + 1];
    corners[3 * corner + 2] = vectors[offset + 2];
  }
  return corners;
}
