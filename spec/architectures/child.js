// Compares one model, in a process that libllama's assertions may abort: child.js NAME TYPE FOLDER
import { compareModel } from './compare.js';
import { modelNamed } from './models.js';

const [name, type, folder] = process.argv.slice(2);
console.log(JSON.stringify(await compareModel(modelNamed(name), folder, { type })));
