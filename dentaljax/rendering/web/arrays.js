// Typed arrays and 3D vectors.

export function decodeArray(base64, Type) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Type(bytes.buffer);
}

export const getVector = (values, index) => [values[3 * index], values[3 * index + 1], values[3 * index + 2]];
export const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);
export const getMean = (points) => [0, 1, 2].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

export function transformPoint(matrix, [x, y, z], w = 1) {
  const point = matrix.transformPoint({ x, y, z, w });
  return [point.x, point.y, point.z];
}

export function transformPoints(matrix, points) {
  const m = matrix.toFloat64Array(), result = new Float32Array(points.length);
  for (let offset = 0; offset < points.length; offset += 3) {
    const x = points[offset], y = points[offset + 1], z = points[offset + 2];
    result[offset] = m[0] * x + m[4] * y + m[8] * z + m[12];
    result[offset + 1] = m[1] * x + m[5] * y + m[9] * z + m[13];
    result[offset + 2] = m[2] * x + m[6] * y + m[10] * z + m[14];
  }
  return result;
}

export const createMatrix = (rows) => new DOMMatrix([0, 1, 2, 3].flatMap((column) => rows.map((row) => row[column])));
